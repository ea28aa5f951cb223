"""What a finished request leaves behind: its step, and what was learned of the service."""

from toolmask.core.layout import Carrier
from toolmask.core.record import Record
from toolmask.core.session import HeldAnswer, Session
from toolmask.core.store import Step
from toolmask.core.values import replace
from toolmask.gateway.calling import Outcome
from toolmask.gateway.planning import Plan
from toolmask.policy.actions import Stand
from toolmask.protocols.bridge import Bridge
from toolmask.sessions.alignment import insertion_for

_LEAST_HIDDEN, _BILLED_SHARE, _MOST_OVER = 0.8, 0.7, 1.7


def session_of(
    plan: Plan, stand: Stand, bridge: Bridge, answer: HeldAnswer, answer_id: str, record: Record
) -> Session:
    """`answer` is the whole of it, and `answer_id` the service's id for its last model call."""
    request, state, earlier = plan.request, stand.state, plan.recalled.session
    situation, mask, first = state.situation, state.mask, plan.state.mask
    is_masked = bool(plan.call.hint) or (
        not situation.tools.is_whole(first.names) and state.fallback != "unfit"
    )
    step = Step(
        position=0,
        turn="",
        calls=situation.tools.known(call.name for call in answer.calls),
        shown=mask.names,
        artifact=record.artifact or "",
        sent_at=int(situation.now),
        model=situation.model,
        reason=mask.reason,
        wanted=stand.wanted,
        stale_thinking=bridge.call.drops_stale_thinking,
        policy=plan.policy.rules.policy,
        masked=is_masked or (situation.previous is not None and situation.previous.masked),
        setting=request.tools.digest,
        answer_id=answer_id,
        request_id=record.request_id,
    )
    if layout := mask.layout:
        if situation.is_mid_answer:
            past = layout.past
        else:
            turn = None if request.continues else bridge.turn
            past = (*layout.past, insertion_for(answer, layout.rounds, situation.answers, turn))
        layout = replace(layout, past=past, rounds=())
    return Session(step, layout, earlier.conversation if earlier else record.request_id)


def failed_carriers(
    plan: Plan, outcome: Outcome, first_tokens: int, record: Record
) -> list[Carrier]:
    """A refusal counts only now that the client's own request has passed."""
    situation, mask, fallback = plan.state.situation, plan.state.mask, outcome.stand.state.fallback
    if not (layout := mask.layout) or fallback == "unfit":
        return []
    has_worked = not set(layout.loaded).isdisjoint(plan.request.conversation.calls)
    if fallback:
        return [] if fallback == "spent" and has_worked else [layout.carrier]
    # Were the hidden tools billed? Sizes are estimates, so only a wide gap can tell.
    sent = situation.size(mask) + situation.prompt.tokens
    hidden = situation.tools.tokens - situation.tools.size(mask.names)
    is_billed = sent + _BILLED_SHARE * hidden <= first_tokens <= _MOST_OVER * (sent + hidden)
    if (
        situation.answers
        or hidden < _LEAST_HIDDEN * sent
        or not is_billed
        or not layout.carrier.defers
    ):
        return []
    appender = outcome.bridge.appender
    if appender and any(appender.kind(block) == "other" for block in outcome.bridge.said()):
        return []  # The service ran a tool of its own, and billed what that read.
    record.carrier_fallback = "ignored"
    return [*situation.profile.carriers]
