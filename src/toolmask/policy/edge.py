"""Lists for a small local model: tight, best first, and within its context window."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from toolmask.core.selection import Reason, Selection
from toolmask.core.situation import FOUND_TOOLS, Mask, Situation
from toolmask.core.tool import Names, unique
from toolmask.policy.account import Account
from toolmask.policy.base import EveryStep, MaskPolicy
from toolmask.policy.rules import Rules
from toolmask.selection.loop_tools import is_utility

_MOST_TOOLS = 10
_FINDER_TOKENS = 120
_SURE = 0.5


class Edge(EveryStep):
    retries_malformed_calls = needs_window = True

    def first(self, situation: Situation, account: Account) -> Mask:
        mask = super().first(situation, account)
        return _fitted(self, situation, mask) if mask.reason is Reason.SEVERAL_CHOICES else mask

    def listed(self, situation: Situation, account: Account) -> Mask:
        mask = self.dictated(situation) or self.choose(situation, account)
        if mask.reason is Reason.SHORTLIST:
            mask = Mask(_tight(self.rules, situation), Reason.SHORTLIST)
            if situation.conversation.last_call_failed:
                mask = Mask(situation.with_next_best(mask.names), Reason.AFTER_FAILURE)
        mask = _fitted(self, situation, mask, situation.wanted)
        return replace(mask, has_finder=not _is_sure(situation, mask))

    def wider(self, situation: Situation, shown: Mask, found: Sequence[str]) -> Mask:
        """What was found has the first claim on the room, but not on the first place.

        A small model often searches for nothing, and then takes whichever tool leads the list.
        """
        mask = _fitted(self, situation, Mask(shown.names, Reason.RECOVERY), found)
        if situation.tools.is_whole(mask.names):
            return mask
        kept = set(mask.names)
        best_first = tuple(name for name, _ in situation.selection.ranking if name in kept)
        return Mask(best_first, Reason.RECOVERY, mask.index)

    def narrower(self, situation: Situation, mask: Mask) -> tuple[Situation, Mask] | None:
        if not (window := situation.window) or not mask.names:
            return None
        used = _size(situation, mask.names) + sum(map(_name_size, mask.index))
        situation = replace(situation, window=replace(window, room=min(used, window.room) // 2))
        shorter = _fitted(self, situation, replace(mask, reason=Reason.CAPPED))
        return (
            None
            if (shorter.names, shorter.index) == (mask.names, mask.index)
            else (situation, shorter)
        )

    def search_results(self, search: Selection, hidden: list[str]) -> list[str]:
        """A small model's need is often nonsense, and all tools would swamp it."""
        return hidden[:FOUND_TOOLS]

    def worth_a_hint(self, situation: Situation, shown: Names) -> Names:
        return tuple(name for name in _likely(self.rules, situation) if name in shown)


def _likely(rules: Rules, situation: Situation) -> list[str]:
    """Gives the likely tools, best first. Each is one more for a small model to get wrong."""
    selection, listed = situation.selection, set(situation.selection.names)
    if not selection.is_calibrated:
        return [name for name, _ in selection.ranking if name in listed][:_MOST_TOOLS]
    count = sum(p >= rules.min_probability for _, p in selection.ranking)
    return situation.best(max(count, 1))


def _is_sure(situation: Situation, mask: Mask) -> bool:
    """A small model takes `find_tools` for one more tool, and calls it for nothing."""
    selection = situation.selection
    covered = sum(chance for name, chance in selection.ranking if name in mask.names)
    return mask.reason is Reason.SHORTLIST and selection.is_calibrated and covered >= _SURE


def _tight(rules: Rules, situation: Situation) -> Names:
    # A small model repeats its last call when it can, so that one must earn its place.
    last_call = situation.conversation.calls[-1:]
    named = [name for name in situation.selection.called_for if name not in last_call]
    if situation.selection.is_calibrated:  # The logs have shown when a sum or the date is needed.
        named = [name for name in named if not is_utility(name)]
    return unique(_likely(rules, situation), named)


def _fitted(
    policy: MaskPolicy, situation: Situation, mask: Mask, first: Sequence[str] = ()
) -> Mask:
    """Lists `first`, the mask's tools and the required ones, or as many as there is room for."""
    assert situation.window is not None
    tools, room = situation.tools, situation.window.room
    names = unique(first, mask.names, situation.required)
    if not names:
        return mask
    if not tools.is_whole(names):
        kept = _leading(policy, situation, names, room)
        return Mask(kept, mask.reason if kept == names else Reason.CAPPED)
    if _size(situation, names) > room or len(names) > (policy.rules.max_tools or len(names)):
        return _indexed(policy, situation, first)
    # With no ranking to trust, the caller's order keeps the server's prefix cache warm.
    is_ranked = mask.reason is Reason.SHORTLIST
    return Mask(names if is_ranked else tools.names, mask.reason)


def _indexed(policy: MaskPolicy, situation: Situation, first: Sequence[str]) -> Mask:
    """Shows the likeliest tools in full and the others by name, in place of all tools."""
    assert situation.window is not None
    ranking, room = situation.selection.ranking, situation.window.room
    if situation.profile.searches is False:  # The names would only confuse it.
        names = unique(
            first[: 2 * FOUND_TOOLS], situation.best(2 * _MOST_TOOLS), situation.required
        )
        return Mask(_leading(policy, situation, names, room), Reason.CAPPED)
    best = situation.best(_MOST_TOOLS if ranking[0][1] > ranking[-1][1] else 1)
    for_index = min(sum(map(_name_size, situation.tools.names)), room // 2)
    names = unique(first[: 2 * FOUND_TOOLS], best, situation.required)
    kept = _leading(policy, situation, names, room - for_index)
    room -= _FINDER_TOKENS + _size(situation, kept)
    hidden = [name for name, _ in ranking if name not in kept]
    count = sum(used <= room for used in accumulate(map(_name_size, hidden)))
    return Mask(kept, Reason.INDEX, situation.tools.in_order(hidden[:count]))


def _leading(policy: MaskPolicy, situation: Situation, names: Names, room: int) -> Names:
    kept = policy.leading(situation, names, room - _FINDER_TOKENS, partial(_size, situation))
    return tuple(name for name in names if name in kept)


def _size(situation: Situation, names: Iterable[str]) -> int:
    assert situation.window is not None
    return sum(situation.window.sizes[name] for name in names)


def _name_size(name: str) -> int:
    return 2 + len(name) // 3
