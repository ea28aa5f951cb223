"""What to do after each model call of a request. The gateway and `eval` both go by this."""

from dataclasses import replace

from toolmask.carriers.registry import carrier_of, carriers_from
from toolmask.core.actions import (
    MOST_CALLS,
    Action,
    Again,
    Answered,
    Failed,
    Fallback,
    GiveUp,
    State,
)
from toolmask.core.errors import Fault
from toolmask.policy.base import MaskPolicy
from toolmask.policy.preload import loading

_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 2.0
# Once a stream has its status, a client's SDK will not retry. So we do it, and as patiently.
_OWN_RETRIES, _SDK_RETRIES, _LONGEST_STREAM_WAIT_SECONDS = 2, 2, 60.0


def next_action(policy: MaskPolicy, state: State, outcome: Answered | Failed) -> Action:
    carrier = carrier_of(state.mask)
    if isinstance(outcome, Answered):
        state = replace(state, calls=state.calls + 1, answers=state.answers + 1)
        return carrier.after_answer(policy, state, outcome)
    if outcome.has_spoken:
        return GiveUp()
    if outcome.is_curable and outcome.fault not in state.avoided:
        return Again(replace(state, avoided=state.avoided | {outcome.fault}))
    retry = _retried_in_stream if outcome.has_status and _is_retriable(outcome) else _retried
    return (
        retry(policy, state, outcome)
        or _with_next_carrier(state, outcome)
        or carrier.after_failure(policy, state, outcome)
        or GiveUp()
    )


def _with_next_carrier(state: State, failed: Failed) -> Again | None:
    """Tries another carrier, while nothing that the model has said depends on this one."""
    situation, layout = state.situation, state.mask.layout
    is_free = not (state.answers or situation.past.bound_thinking or situation.past.stored)
    is_blamed = failed.blames_carrier or state.faults
    if not (layout and is_free and (failed.is_unsent or (failed.is_refusal and is_blamed))):
        return None
    situation = replace(situation, past=replace(situation.past, layout=None))
    for carrier in carriers_from(layout.carrier)[1:]:
        if carrier.name in situation.carriers and carrier.can_begin(situation):
            mask = loading(carrier.begun(layout, situation), situation, layout.loaded)
            why: Fallback = "unfit" if failed.is_unsent else "refused"
            given_up = (*state.failed, (layout.carrier, why))
            return Again(replace(state, situation=situation, mask=mask, failed=given_up))
    return None


def checks_every_call(policy: MaskPolicy, state: State) -> bool:
    """Tells whether a malformed call would be tried again."""
    may_retry = state.may_repeat and not state.has_retried_malformed
    return policy.retries_malformed_calls and may_retry and bool(state.mask.names)


def _is_retriable(failed: Failed) -> bool:
    """Judges a failure as the services' own SDKs do."""
    return failed.fault is Fault.TRANSIENT or failed.status >= 500 or failed.status in (408, 409)


def _retried_in_stream(policy: MaskPolicy, state: State, failed: Failed) -> Again | None:
    most = _SDK_RETRIES + (_OWN_RETRIES if failed.fault is Fault.TRANSIENT else 0)
    if state.stream_retries >= most or failed.fault is Fault.MALFORMED_CALL:
        return None
    wait = max(_FIRST_WAIT_SECONDS * 2**state.stream_retries * failed.jitter, failed.retry_after)
    later = replace(state, stream_retries=state.stream_retries + 1)
    return Again(later, min(wait, _LONGEST_STREAM_WAIT_SECONDS))


def _retried(policy: MaskPolicy, state: State, failed: Failed) -> Again | None:
    is_garbled = failed.fault is Fault.MALFORMED_CALL and not policy.retries_malformed_calls
    spent = state.calls - len(state.mask.rounds[1:])  # Rounds that are kept have their own limit.
    wait = max(_FIRST_WAIT_SECONDS * 2**spent * failed.jitter, failed.retry_after)
    may_wait = spent + 2 < MOST_CALLS and wait <= _LONGEST_WAIT_SECONDS  # One is kept for a miss.
    is_passing = failed.fault is Fault.TRANSIENT or is_garbled
    return Again(replace(state, calls=state.calls + 1), wait) if is_passing and may_wait else None
