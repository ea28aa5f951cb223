"""Estimates the prompt cache, and the bill beside the baseline: all tools, served from cache."""

from collections import OrderedDict

from toolmask.core.model import CacheDepth
from toolmask.core.tool import Names
from toolmask.policy.situation import Situation

_PREFIXES = 1024
_TOLERANCE = 1.02
_LONE_REQUESTS = 20


class _SharedPrefixes:
    """When each tool list was last sent, alone and with each system prompt."""

    def __init__(self) -> None:
        self._sent: OrderedDict[int, float] = OrderedDict()

    def depth(self, names: Names, situation: Situation) -> CacheDepth:
        seconds = situation.profile.cache_seconds
        warm = [
            key in self._sent and situation.now - self._sent[key] < seconds
            for key in _keys(names, situation)
        ]
        return CacheDepth(sum(warm))

    def note(self, names: Names, situation: Situation) -> None:
        for key in _keys(names, situation):
            self._sent[key] = situation.now
            self._sent.move_to_end(key)
        while len(self._sent) > _PREFIXES:
            self._sent.popitem(last=False)


def _keys(names: Names, situation: Situation) -> tuple[int, int]:
    return (listed := hash(names)), hash((listed, situation.prompt.system_id))


class Account:
    """For one model and one set of tools. Costs are in plain input tokens."""

    def __init__(self) -> None:
        self.spent = self.baseline_spent = 0.0
        self._ours = _SharedPrefixes()
        # By arrivals alone: masking cools the whole catalog, so real cache hits would mislead.
        self._baseline = _SharedPrefixes()
        self._lone_requests, self._lone_since = 0, 0.0

    def price(self, names: Names, situation: Situation) -> float:
        """Of calling the model now with this list."""
        kept = situation.previous is not None and situation.previous.shown == names
        return _price(names, situation, self._ours, kept)

    def baseline_price(self, situation: Situation) -> float:
        return _price(
            situation.tools.names, situation, self._baseline, situation.previous is not None
        )

    def is_behind(self, situation: Situation) -> bool:
        """Whether going back to all tools now would leave the bill above the baseline."""
        ours = self.spent + self.price(situation.tools.names, situation)
        return ours > _TOLERANCE * (self.baseline_spent + self.baseline_price(situation))

    def cache_depth(self, situation: Situation) -> CacheDepth:
        """A history that no later request repeats is not worth the surcharge for writing it."""
        all_lone = self._lone_requests >= _LONE_REQUESTS and not situation.previous
        if all_lone and situation.now - self._lone_since > situation.profile.cache_seconds:
            return self._baseline.depth(situation.tools.names, situation)
        return CacheDepth.MESSAGES

    def charge(self, names: Names, situation: Situation) -> float:
        """For each model call."""
        price = self.price(names, situation)
        self.spent += price
        self._ours.note(names, situation)
        return price

    def charge_baseline(self, situation: Situation) -> float:
        """Once for each request."""
        price = self.baseline_price(situation)
        self.baseline_spent += price
        self._baseline.note(situation.tools.names, situation)
        if not self._lone_requests:
            self._lone_since = situation.now
        continued = situation.previous is not None or situation.store_failed
        self._lone_requests = 0 if continued else self._lone_requests + 1
        return price


def _price(names: Names, situation: Situation, shared: _SharedPrefixes, kept: bool) -> float:
    size, prompt, last = situation.size(names), situation.prompt, situation.previous
    if (
        kept
        and last
        and last.model == situation.model
        and situation.now - last.sent_at < situation.profile.cache_seconds
    ):
        cached = size + prompt.system + prompt.history_before
    else:
        cached = (0, size, size + prompt.system)[shared.depth(names, situation)]
    return situation.profile.billed(size + prompt.tokens, cached)
