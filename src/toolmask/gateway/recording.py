"""What a finished request leaves behind: its step, and what was learned of the service."""

from toolmask.core.layout import Carrier, Insertion, Layout
from toolmask.core.record import Record
from toolmask.core.store import Step
from toolmask.core.values import replace
from toolmask.gateway.calling import Outcome
from toolmask.gateway.delivery import Delivery
from toolmask.gateway.lineage import Key, identity
from toolmask.gateway.planning import Plan

_LEAST_HIDDEN, _BILLED_SHARE, _MOST_OVER = 0.8, 0.7, 1.7


def step_of(
    plan: Plan, outcome: Outcome, delivery: Delivery, record: Record
) -> tuple[list[Key], Step, Layout | None]:
    """With the keys under which the conversation's next request may look for it."""
    request, state = plan.request, outcome.stand.state
    situation, mask, lineage = state.situation, state.mask, request.lineage
    answer = identity([call.id for call in outcome.calls], delivery.text)
    shown_id, latest_id = delivery.ids if outcome.bridge.keeps_answers else ("", "")
    first = plan.state.mask
    is_masked = bool(plan.call.hint) or (
        not situation.tools.is_whole(first.names) and state.fallback != "unfit"
    )
    step = Step(
        position=int(answer, 16),
        turn=request.turn,
        calls=situation.tools.known(call.name for call in outcome.calls),
        shown=mask.names,
        artifact=record.artifact or "",
        sent_at=int(situation.now),
        model=situation.model,
        reason=mask.reason,
        wanted=outcome.stand.wanted,
        stale_thinking=outcome.bridge.call.drops_stale_thinking,
        policy=plan.policy.rules.policy,
        masked=is_masked or (situation.previous is not None and situation.previous.masked),
        setting=request.setting,
        answer_id=latest_id,
        request_id=record.request_id,
    )
    keys: list[Key | None] = [None if request.continues else lineage.own]
    keys += [lineage.by_id(shown_id)] if shown_id and (mask.layout or shown_id != latest_id) else []
    if not request.continues and (mask.layout or not situation.tools.is_whole(mask.names)):
        keys += [lineage.by_answer(answer, bool(outcome.calls))]
    if layout := mask.layout:
        if situation.is_mid_answer:
            past = (*layout.past[:-1], *(replace(each, answer=answer) for each in layout.past[-1:]))
        else:
            past = (
                *layout.past,
                Insertion(layout.rounds, answer, situation.answers, outcome.bridge.turn),
            )
        layout = replace(layout, past=past, rounds=())
    return [key for key in keys if key], step, layout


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
