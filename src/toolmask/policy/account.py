"""Estimates the prompt cache, and the bill beside the baseline: all tools, served from cache."""

from collections import OrderedDict
from dataclasses import replace

from toolmask.carriers.base import Footprint
from toolmask.carriers.finder import SEARCH_TOKENS
from toolmask.carriers.registry import footprint
from toolmask.core.model import CacheDepth
from toolmask.core.selection import Reason
from toolmask.core.situation import Mask, Situation, Weighing

_PREFIXES = 1024
_TOLERANCE = 1.02
_COLD_FINDINGS = 2
_FADING = 0.98
_USUAL_CALLS = 6


class _SharedPrefixes:
    """When each tool list was last sent, alone and with each system prompt."""

    def __init__(self) -> None:
        self._sent: OrderedDict[int, float] = OrderedDict()

    def depth(self, mask: Mask, situation: Situation) -> CacheDepth:
        oldest = situation.now - situation.profile.cache_seconds
        return CacheDepth(
            sum(self._sent.get(key, oldest) > oldest for key in _keys(mask, situation))
        )

    def note(self, mask: Mask, situation: Situation) -> None:
        for key in _keys(mask, situation):
            self._sent[key] = max(situation.now, self._sent.get(key, 0))
            self._sent.move_to_end(key)
        while len(self._sent) > _PREFIXES:
            self._sent.popitem(last=False)


def _keys(mask: Mask, situation: Situation) -> tuple[int, int]:
    listed = hash(footprint(mask, situation).prefix)
    return listed, hash((listed, situation.prompt.system_id))


class Account:
    """Keeps the bill of one caller, model and set of tools, in plain input tokens."""

    def __init__(self, is_alone: bool = False) -> None:
        """`is_alone` if it is known that no other process keeps the cache warm."""
        self.spent = self.baseline_spent = 0.0
        self._ours = _SharedPrefixes()
        # By arrivals alone: masking cools the whole catalog, so real cache hits would mislead.
        self._baseline = _SharedPrefixes()
        self._cold_findings = _COLD_FINDINGS if is_alone else 0
        # Counts that fade, starting as if from two usual conversations.
        self._openings, self._continued, self._requests = 2.0, 2.0, 2.0 * _USUAL_CALLS
        self._lost = 0.0
        self.is_appending = False
        """Whether the last conversation that had the choice was appended to."""

    @property
    def calls_per_conversation(self) -> float:
        return self._requests / self._openings

    @property
    def loses_sessions(self) -> bool:
        """Tells whether sessions get lost, as between replicas that share no store."""
        return self._lost > self._continued / 3

    def baseline_depth(self, situation: Situation) -> CacheDepth:
        """Other processes may keep it warm, so it counts as cold only once the service says so."""
        seen = self._baseline.depth(_whole(situation), situation)
        return seen if seen or self._cold_findings >= _COLD_FINDINGS else CacheDepth.SYSTEM

    def is_cooled(self, situation: Situation) -> bool:
        """Tells whether all tools would be in the cache, had we not hidden some."""
        whole = _whole(situation)
        return self._ours.depth(whole, situation) < self._baseline.depth(whole, situation)

    def note_cache(self, mask: Mask, situation: Situation, was_read: bool) -> None:
        """Learns from what the service reported for a first call, before that is charged."""
        is_shared = footprint(mask, situation).sharing != "own" and not situation.past.answers
        if is_shared and not self._baseline.depth(_whole(situation), situation):
            self._cold_findings = 0 if was_read else self._cold_findings + 1

    def price(self, mask: Mask, situation: Situation) -> float:
        """Estimates the cost of calling the model now with this mask."""
        added, profile, prompt = footprint(mask, situation), situation.profile, situation.prompt
        if added.follows_search:
            is_cached = self.cache_depth(situation) is CacheDepth.MESSAGES
            total = added.tokens + prompt.tokens
            cached = total - (added.new + SEARCH_TOKENS if is_cached else prompt.history)
            return profile.billed(total, cached) + SEARCH_TOKENS * profile.output_factor
        is_own = added.sharing == "own" or (
            added.sharing == "client's" and self.is_cooled(situation)
        )
        depth = self._ours.depth(mask, situation) if is_own else self.baseline_depth(situation)
        if not (situation.profile.caches_unasked and self.baseline_depth(situation)):
            added = replace(added, shared=0)
        return self._price(added, situation, depth, added.follows_previous)

    def baseline_price(self, situation: Situation) -> float:
        is_kept = situation.past.previous is not None or situation.past.is_lost
        whole = footprint(_whole(situation), situation)
        return self._price(whole, situation, self.baseline_depth(situation), is_kept)

    def _price(
        self, added: Footprint, situation: Situation, shared: CacheDepth, is_kept: bool
    ) -> float:
        size, prompt, profile = added.tokens, situation.prompt, situation.profile
        if is_kept and (situation.is_cached or not situation.past.previous):
            cached = size - added.new + prompt.system + prompt.history_before
        else:
            cached = (added.shared, added.leading, added.leading + prompt.system)[shared]
        unwritten = prompt.history if self.cache_depth(situation) < CacheDepth.MESSAGES else 0
        return profile.billed(size + prompt.tokens - unwritten, cached) + unwritten

    def is_overspent(self, situation: Situation) -> bool:
        """Tells whether the bill is over the baseline by more than bad luck would explain."""
        return self.spent > _TOLERANCE * self.baseline_spent + situation.tools.tokens / 2

    def weighing(self, saves: float, costs: float, situation: Situation) -> Weighing:
        behind = (self.spent - self.baseline_spent) * self.is_overspent(situation)
        return Weighing(round(saves), round(costs), round(behind))

    def can_spend(self, tokens: float) -> bool:
        """Tells whether a call that may be wasted leaves the bill within the tolerance."""
        return self.spent + tokens <= _TOLERANCE * self.baseline_spent

    def forgive(self, loss: float, situation: Situation, has_fallen_back: bool) -> None:
        """Takes back a loss that one conversation's trouble has caused, so that it harms no other.

        A carrier that keeps failing is rested. Lost sessions count a little, as only we stop them.
        """
        counted = 0 if has_fallen_back else situation.tools.tokens / 10
        self.spent -= max(loss - counted, 0)

    def cache_depth(self, situation: Situation) -> CacheDepth:
        """An opening that is seldom continued is not worth the surcharge for writing it."""
        profile, continued = situation.profile, self._continued / self._openings
        if profile.cache_points == "system":
            return CacheDepth.SYSTEM
        if (
            situation.past.answers
            or continued * (1 - profile.cache_read) >= profile.cache_write - 1
        ):
            return CacheDepth.MESSAGES
        return self.baseline_depth(situation)

    def charge(self, mask: Mask, situation: Situation) -> float:
        """Adds one model call to the bill, and gives its price."""
        price = self.price(mask, situation)
        self.spent += price
        if not situation.past.answers and mask.reason in (Reason.APPENDED, Reason.ALL_CHEAPER):
            self.is_appending = mask.reason is Reason.APPENDED
        self._ours.note(mask, situation)
        return price

    def charge_baseline(self, situation: Situation) -> float:
        """Adds one request to the baseline, after its model calls have been charged."""
        price = self.baseline_price(situation)
        self.baseline_spent += price
        self._baseline.note(_whole(situation), situation)
        is_opening = situation.past.previous is None and not situation.past.is_lost
        fading = _FADING if is_opening else 1
        self._openings = self._openings * fading + is_opening
        self._continued = self._continued * fading + (situation.past.answers == 1)
        self._lost = self._lost * fading + (
            situation.past.is_forgotten and situation.past.answers == 1
        )
        self._requests = self._requests * fading + 1
        return price


def _whole(situation: Situation) -> Mask:
    return Mask(situation.tools.names, Reason.ALL_CHEAPER)
