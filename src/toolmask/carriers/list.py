"""Shows a plain list of tools. After a search, the call is repeated with a wider list."""

from collections.abc import Sequence
from dataclasses import replace

from toolmask.carriers.base import Carrier, Footprint, ListPolicy
from toolmask.carriers.finder import FINDER_TOKENS, finder_name, searcher
from toolmask.core.actions import MOST_CALLS, Action, Again, Answered, Failed, GiveUp, Stand, State
from toolmask.core.errors import Fault
from toolmask.core.offer import Offer
from toolmask.core.selection import Selection
from toolmask.core.situation import Mask, Situation
from toolmask.core.tool import Names


class List(Carrier):
    name, loads_by_name = "list", False

    def foreseen(self, mask: Mask, situation: Situation) -> Sequence[str]:
        return situation.selection.names

    def footprint(self, mask: Mask, situation: Situation) -> Footprint:
        tools = situation.tools
        past = situation.past
        is_whole = situation.tools.is_whole(mask.names)
        size = tools.tokens if is_whole else tools.size(mask.names) + FINDER_TOKENS
        is_kept = bool(past.previous and past.previous.shown == mask.names and not past.layout)
        return Footprint(size, size, mask.names, "client's" if is_whole else "own", is_kept)

    def offer(self, policy: ListPolicy, state: State, is_translated: bool) -> Offer:
        situation, mask, tools = state.situation, state.mask, state.situation.tools
        if (stored := situation.past.stored) and state.fallback != "ignored":
            return Offer(tuple(name for name in tools.names if name not in stored))
        if tools.is_whole(mask.names):
            return Offer(mask.names if tools.names and policy.trims_definitions else None)
        if situation.demands.is_restricted or not (state.may_repeat and mask.has_finder):
            return Offer(mask.names)
        hidden = set(tools.names).difference(mask.names)
        return Offer(mask.names, searcher(finder_name(tools), mask.index), checked=hidden)

    def found(self, policy: ListPolicy, search: Selection, hidden: list[str]) -> Sequence[str]:
        return policy.search_results(search, hidden)

    def after_answer(self, policy: ListPolicy, state: State, answered: Answered) -> Action:
        if answered.is_malformed and not answered.refused:
            more = state.situation.with_next_best(state.mask.names)
            return _widened(policy, replace(state, has_retried_malformed=True), more)
        if not answered.refused or answered.is_final:
            return Stand(state, state.situation.tools.in_order(answered.found))
        return _widened(policy, state, answered.found) if state.may_repeat else GiveUp()

    def after_failure(self, policy: ListPolicy, state: State, failed: Failed) -> Again | None:
        shorter = failed.fault is Fault.TOO_LONG and policy.narrower(state.situation, state.mask)
        return Again(replace(state, situation=shorter[0], mask=shorter[1])) if shorter else None


def _widened(policy: ListPolicy, state: State, found: Names) -> Again:
    tools, mask = state.situation.tools, state.mask
    is_last = state.calls >= MOST_CALLS - 1
    shows_all = is_last or state.answers > 1
    if not (tools.is_whole(mask.names) or state.situation.demands.is_restricted):
        mask = policy.wider(state.situation, tools.names if shows_all else mask.names, found)
        state = replace(state, mask=mask, recoveries=state.recoveries + 1)
    # An index is of no use without the means to fetch from it.
    return Again(replace(state, may_repeat=not shows_all or (bool(mask.index) and not is_last)))
