"""Judges from a finished request whether its carrier has done its two jobs."""

from toolmask.carriers.registry import CARRIERS, carriers_from, footprint
from toolmask.core.record import Record
from toolmask.gateway.model_loop import FinalAnswer
from toolmask.gateway.planner import Plan
from toolmask.gateway.suspensions import Suspensions

_LEAST_HIDDEN, _BILLED_SHARE, _MOST_OVER = 0.8, 0.7, 1.7


def check_carrier(
    suspensions: Suspensions, plan: Plan, outcome: FinalAnswer, first_tokens: int, record: Record
) -> None:
    """A refusal counts only now that another form of the request has passed."""
    situation, state = plan.state.situation, outcome.stand.state
    session, caller = plan.recalled.session, (plan.request.caller_key, situation.model)
    conversation = session.conversation if session else record.request_id
    kin = [each.name for each in carriers_from(situation.profile.carrier) if each.is_native]
    has_worked = not set(plan.state.mask.loaded).isdisjoint(plan.request.conversation.calls)
    for failed, why in state.faults.items():
        # A refusal is free. An addition that is passed over is paid for, so its like is not tried.
        carriers = kin if why == "ignored" and failed in kin else [failed]
        for carrier in () if why == "spent" and has_worked else carriers:
            suspensions.failed(*caller, carrier, "loading", conversation)
    if not (layout := state.mask.layout):
        return
    if any(
        call.name in state.mask.names and call.name not in layout.front for call in outcome.calls
    ):
        suspensions.worked(*caller, layout.carrier, "loading")
    is_billed = _is_billed(plan, outcome, first_tokens) if CARRIERS[layout.carrier].defers else None
    if is_billed is not None:
        for carrier in kin:
            if is_billed:
                record.loop.carrier_fallback = "ignored"
                suspensions.failed(*caller, carrier, "hiding", conversation)
            else:
                suspensions.worked(*caller, carrier, "hiding")


def _is_billed(plan: Plan, outcome: FinalAnswer, first_tokens: int) -> bool | None:
    """Tells whether hidden tools were billed. Sizes are estimates, so only a wide gap counts."""
    situation, mask, weaver = plan.state.situation, plan.state.mask, outcome.bridge.weaver
    sent = footprint(mask, situation).tokens + situation.prompt.tokens
    hidden = situation.tools.tokens - situation.tools.size(mask.names)
    if situation.past.answers or not first_tokens or hidden < _LEAST_HIDDEN * sent:
        return None
    if first_tokens < sent + _BILLED_SHARE * hidden:
        return False
    # A document may be of any size, and so may what a tool of the service's own has read.
    has_run_tool = weaver and any(weaver.kind(b) == "other" for b in outcome.replies.said())
    is_unknown = has_run_tool or plan.request.transcript.has_media
    return None if is_unknown or first_tokens > _MOST_OVER * (sent + hidden) else True
