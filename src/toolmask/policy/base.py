"""What every policy answers: the list for a step's first model call, and those after it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from toolmask.core.layout import Layout
from toolmask.core.selection import Reason, Selection
from toolmask.core.tool import Names
from toolmask.policy import appending
from toolmask.policy.account import Account
from toolmask.policy.rules import Rules
from toolmask.policy.situation import FINDER_TOKENS, FOUND_TOOLS, Mask, Situation


class MaskPolicy(ABC):
    places_cache_points = False
    retries_malformed_calls = False
    needs_window = False

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    @property
    def trims_definitions(self) -> bool:
        """Whether even a whole list is sent without the tools that `allowed_tools` leaves out."""
        return self.rules.has_cap

    @abstractmethod
    def choose(self, situation: Situation, account: Account) -> Mask:
        """Where nothing dictates the list."""

    def first(self, situation: Situation, account: Account) -> Mask:
        everything = situation.tools.names
        if situation.has_several_choices:  # One miss among them could not be repeated alone.
            return Mask(everything, Reason.SEVERAL_CHOICES)
        # Whatever the policy has become, reasoning that was signed for a layout needs it. So does
        # a history in which the service has stored our additions.
        is_needed = situation.bound_thinking or situation.is_kept_by_service
        if (layout := situation.layout) and (is_needed or self.keeps_layouts):
            return appending.first(
                self.rules, layout, situation, account, self.rules.policy.shows_all
            )
        if layout := self.opens(situation, account):
            return appending.first(self.rules, layout, situation, account, loads_all=False)
        if situation.is_kept_by_service:
            return Mask(everything, Reason.NOT_REPEATABLE)
        if situation.is_restricted:
            names = situation.chosen if self.trims_definitions and situation.chosen else everything
            return Mask(names, Reason.ALLOWED_TOOLS)
        return self.listed(situation, account)

    def needs_ranking(self, situation: Situation, account: Account) -> bool:
        """Asked before there is one."""
        return True

    @property
    def keeps_layouts(self) -> bool:
        return False

    def opens(self, situation: Situation, account: Account) -> Layout | None:
        """If the conversation's tools are to be appended from here on."""
        return None

    def listed(self, situation: Situation, account: Account) -> Mask:
        mask = self.dictated(situation) or self.choose(situation, account)
        names = situation.tools.in_order(mask.names, situation.required, situation.wanted)
        # A kept list is the stored one itself, so a long session holds it once.
        mask = mask if names == mask.names else Mask(names, mask.reason)
        return self._capped(situation, mask, situation.wanted)

    def dictated(self, situation: Situation) -> Mask | None:
        everything, previous = situation.tools.names, situation.previous
        if not everything:
            return Mask((), situation.selection.reason)
        if not self.rules.encoding.hides_tools:
            return Mask(everything, Reason.ENCODING)
        if not situation.bound_thinking:
            return None
        return (
            Mask(previous.shown, Reason.SIGNED_THINKING)
            if previous
            else Mask(everything, Reason.SESSION_LOST)
        )

    def wider(self, situation: Situation, shown: Names, found: Sequence[str]) -> Mask:
        names = situation.tools.in_order(shown, found, situation.selection.called_for)
        return Mask(
            self._capped(situation, Mask(names, Reason.RECOVERY), found).names, Reason.RECOVERY
        )

    def narrower(self, situation: Situation, mask: Mask) -> tuple[Situation, Mask] | None:
        """After the service has refused this list as too long."""
        return None

    def search_results(self, search: Selection, hidden: list[str]) -> list[str]:
        """Of the hidden tools, best first, those that a search of the model's is to add."""
        return hidden[:FOUND_TOOLS] if search.is_ranked else hidden

    def worth_a_hint(self, situation: Situation, shown: Names) -> Names:
        return shown

    def _capped(self, situation: Situation, mask: Mask, first: Iterable[str]) -> Mask:
        """Required tools stay, and one tool at least. Then come `first`, and the rest by rank."""
        tools, most = situation.tools, self.rules.max_tools or len(mask.names)
        room = (self.rules.max_context_tokens or float("inf")) - situation.prompt.tokens
        if not mask.names or (len(mask.names) <= most and situation.size(mask) <= room):
            return mask
        listed, kept = set(mask.names), set(situation.required)
        room -= FINDER_TOKENS + tools.size(kept)
        for name in (*first, *(name for name, _ in situation.selection.ranking)):
            if name in listed and name not in kept:
                room -= tools.by_name[name].tokens
                if kept and (len(kept) >= most or room < 0):
                    break
                kept.add(name)
        return Mask(tools.in_order(kept), Reason.CAPPED)


class EveryStep(MaskPolicy):
    trims_definitions = True

    def choose(self, situation: Situation, account: Account) -> Mask:
        return Mask(tuple(situation.selection.names), situation.selection.reason)


class Observe(MaskPolicy):
    trims_definitions = False

    def listed(self, situation: Situation, account: Account) -> Mask:
        return self.choose(situation, account)

    def choose(self, situation: Situation, account: Account) -> Mask:
        hides = not situation.tools.is_whole(situation.selection.names)
        return Mask(
            situation.tools.names,
            Reason(self.rules.policy) if hides else situation.selection.reason,
        )


class Cache(Observe):
    places_cache_points = True
