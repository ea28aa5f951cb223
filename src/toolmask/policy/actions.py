"""What to do after each model call of a request. The gateway and `eval` both go by this."""

from dataclasses import dataclass, replace
from typing import Literal

from toolmask.core.errors import Fault
from toolmask.core.layout import Block, Layout, Round
from toolmask.core.selection import Reason
from toolmask.core.tool import Names
from toolmask.policy import appending
from toolmask.policy.base import MaskPolicy
from toolmask.policy.situation import Mask, Situation

MOST_CALLS = 4
MOST_ROUNDS = 8
"""Where tools are appended. A search then costs little, and giving up costs much."""
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 2.0
# Once a stream has its status, a client's SDK will not retry. So we do it, and as patiently.
_OWN_RETRIES, _SDK_RETRIES, _LONGEST_STREAM_WAIT_SECONDS = 2, 2, 60.0

Fallback = Literal["unfit", "refused", "ignored", "spent"]


@dataclass(frozen=True, slots=True)
class State:
    """Before a model call."""

    situation: Situation
    mask: Mask
    may_repeat: bool = True
    """Whether another call can follow this one, which then carries `find_tools`."""
    avoided: frozenset[Fault] = frozenset()
    """The refusals so far that sending the request in another way may cure."""
    calls: int = 0
    """So far, without those that were refused unread."""
    answers: int = 0
    recoveries: int = 0
    stream_retries: int = 0
    has_retried_malformed: bool = False
    fallback: Fallback | None = None
    """Why the client's own request has taken the place of an appended one."""


@dataclass(frozen=True, slots=True)
class Answered:
    refused: Names = ()
    """The calls that must not reach the client: searches, and those with guessed arguments."""
    found: Names = ()
    """The tools that the model reached for, best first."""
    is_final: bool = False
    """Whether no other answer may follow: it was cut, or the client has one of its calls."""
    is_malformed: bool = False
    blocks: tuple[Block, ...] = ()
    """Where tools are appended: the answer's outline, if part of it is hidden."""
    sees_nothing: bool = False
    """Whether it keeps asking for what has been loaded, as if the service had passed it over."""


@dataclass(frozen=True, slots=True)
class Failed:
    fault: Fault
    is_curable: bool = False
    """Whether it refuses something that the gateway did, and can leave undone."""
    has_spoken: bool = False
    """Whether the client has any part of this answer."""
    is_refusal: bool = False
    """Whether the service found fault with the request, or answered what we cannot read."""
    status: int = 0
    has_status: bool = False
    """Whether the client's stream has begun, so that it can get no status for this."""
    retry_after: float = 0
    jitter: float = 1
    """Evenly random from a half to 1."""


@dataclass(frozen=True, slots=True)
class Stand:
    state: State
    wanted: Names = ()
    """Tools that the model asked for too late for this step."""


@dataclass(frozen=True, slots=True)
class Again:
    state: State
    wait: float = 0


@dataclass(frozen=True, slots=True)
class GiveUp:
    pass


def next_action(
    policy: MaskPolicy, state: State, outcome: Answered | Failed
) -> Stand | Again | GiveUp:
    if isinstance(outcome, Failed):
        return GiveUp() if outcome.has_spoken else _after_failure(policy, state, outcome)
    state = replace(state, calls=state.calls + 1, answers=state.answers + 1)
    if layout := state.mask.layout:
        return _after_round(state, appending.answered(layout, outcome.blocks), outcome)
    if outcome.is_malformed and not outcome.refused:
        state = replace(state, has_retried_malformed=True)
        return Again(_widened(policy, state, state.situation.with_next_best(state.mask.names)))
    if not outcome.refused or outcome.is_final:
        return Stand(state, state.situation.tools.in_order(outcome.found))
    return Again(_widened(policy, state, outcome.found)) if state.may_repeat else GiveUp()


def without_appending(state: State, why: Fallback) -> State:
    mask = Mask(state.situation.tools.names, Reason.FALLBACK)
    return replace(state, mask=mask, fallback=why, answers=min(state.answers, 1))


def _after_round(state: State, layout: Layout, outcome: Answered) -> Stand | Again | GiveUp:
    tools = state.situation.tools
    if not outcome.refused or outcome.is_final:
        return Stand(
            replace(state, mask=replace(state.mask, layout=layout)), tools.in_order(outcome.found)
        )
    state = replace(state, recoveries=state.recoveries + 1)
    if outcome.sees_nothing:
        return Again(without_appending(state, "ignored"))
    if state.answers >= MOST_ROUNDS:
        return Again(without_appending(state, "spent"))
    if state.answers >= MOST_CALLS - 1 and set(outcome.refused) <= set(state.mask.names):
        return GiveUp()  # It has the definitions, and still does not keep to them.
    # The client's own request would cost the model its reasoning, so all tools are tried first.
    is_last = state.answers == MOST_ROUNDS - 1 and state.situation.bound_thinking
    found = [*{*tools.names} - {*state.mask.names}] if is_last else outcome.found
    return Again(replace(state, mask=appending.after_search(layout, tools, found)))


def checks_every_call(policy: MaskPolicy, state: State) -> bool:
    """Whether a malformed call would be tried again."""
    may_retry = state.may_repeat and not state.has_retried_malformed
    return policy.retries_malformed_calls and may_retry and bool(state.mask.names)


def _after_failure(policy: MaskPolicy, state: State, failed: Failed) -> Again | GiveUp:
    if failed.is_curable and failed.fault not in state.avoided:
        return Again(replace(state, avoided=state.avoided | {failed.fault}))
    if failed.has_status and _is_retriable(failed):
        return _retried_in_stream(state, failed) or _after_retries(state, failed)
    if state.mask.layout:
        return _after_appended_failure(state, state.mask.layout, failed)
    if failed.fault is Fault.TOO_LONG and (shorter := policy.narrower(state.situation, state.mask)):
        return Again(replace(state, situation=shorter[0], mask=shorter[1]))
    is_passing = failed.fault is Fault.TRANSIENT or (
        failed.fault is Fault.MALFORMED_CALL and not policy.retries_malformed_calls
    )
    return _retried(state, failed, state.calls) if is_passing else GiveUp()


def _after_appended_failure(state: State, layout: Layout, failed: Failed) -> Again | GiveUp:
    situation = state.situation
    if failed.fault is Fault.TOO_LONG:
        if situation.bound_thinking and len(layout.rounds) == 1:
            needed = situation.tools.in_order({*layout.rounds[0].loaded} & {*situation.chosen})
            if needed != layout.rounds[0].loaded:  # Loading less ahead costs no reasoning.
                less = replace(layout, rounds=(Round(needed),))
                return Again(replace(state, mask=appending.masked(less, situation.tools)))
        return Again(without_appending(state, "unfit"))
    if failed.fault is not Fault.TRANSIENT:
        return Again(without_appending(state, "refused")) if failed.is_refusal else GiveUp()
    action = _retried(state, failed, state.calls - state.answers)
    return action if isinstance(action, Again) else _after_retries(state, failed)


def _after_retries(state: State, failed: Failed) -> Again | GiveUp:
    """The service may break on what we added. But it may be down, which is worth no reasoning."""
    if state.mask.layout and failed.status == 500 and not state.situation.bound_thinking:
        return Again(without_appending(state, "refused"))
    return GiveUp()


def _is_retriable(failed: Failed) -> bool:
    """As the services' own SDKs judge it."""
    return failed.fault is Fault.TRANSIENT or failed.status >= 500 or failed.status in (408, 409)


def _retried_in_stream(state: State, failed: Failed) -> Again | None:
    most = _SDK_RETRIES + (_OWN_RETRIES if failed.fault is Fault.TRANSIENT else 0)
    if state.stream_retries >= most or failed.fault is Fault.MALFORMED_CALL:
        return None
    wait = max(_FIRST_WAIT_SECONDS * 2**state.stream_retries * failed.jitter, failed.retry_after)
    later = replace(state, stream_retries=state.stream_retries + 1)
    return Again(later, min(wait, _LONGEST_STREAM_WAIT_SECONDS))


def _retried(state: State, failed: Failed, earlier_calls: int) -> Again | GiveUp:
    wait = max(_FIRST_WAIT_SECONDS * 2**earlier_calls * failed.jitter, failed.retry_after)
    # The last call is kept for a miss.
    if earlier_calls + 2 < MOST_CALLS and wait <= _LONGEST_WAIT_SECONDS:
        return Again(replace(state, calls=state.calls + 1), wait)
    return GiveUp()


def _widened(policy: MaskPolicy, state: State, found: Names) -> State:
    tools, mask = state.situation.tools, state.mask
    is_last = state.calls >= MOST_CALLS - 1
    shows_all = is_last or state.answers > 1
    if not (tools.is_whole(mask.names) or state.situation.is_restricted):
        mask = policy.wider(state.situation, tools.names if shows_all else mask.names, found)
        state = replace(state, mask=mask, recoveries=state.recoveries + 1)
    # An index is of no use without the means to fetch from it.
    return replace(state, may_repeat=not shows_all or (bool(mask.index) and not is_last))
