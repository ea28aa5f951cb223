"""Estimates the prompt cache, and the bill beside the rival's: all tools, served from cache."""

from collections import OrderedDict

from toolmask.core.model import CacheDepth
from toolmask.core.profile import ModelProfile
from toolmask.core.tool import Names
from toolmask.policy.situation import Situation

_PREFIXES = 1024
_TOLERANCE = 1.02
_LONE_REQUESTS = 20


class _SharedPrefixes:
    """When each tool list was last sent, alone and with each system prompt."""

    def __init__(self) -> None:
        self._sent: OrderedDict[int, float] = OrderedDict()

    def depth(self, names: Names, step: Situation, seconds: int) -> CacheDepth:
        warm = [
            key in self._sent and step.now - self._sent[key] < seconds for key in _keys(names, step)
        ]
        return CacheDepth(sum(warm))

    def note(self, names: Names, step: Situation) -> None:
        for key in _keys(names, step):
            self._sent[key] = step.now
            self._sent.move_to_end(key)
        while len(self._sent) > _PREFIXES:
            self._sent.popitem(last=False)


def _keys(names: Names, step: Situation) -> tuple[int, int]:
    return (listed := hash(names)), hash((listed, step.prompt.system_id))


class Account:
    """For one model and one set of tools. Costs are in plain input tokens."""

    def __init__(self) -> None:
        self.spent = self.rival_spent = 0.0
        self._ours = _SharedPrefixes()
        # By arrivals alone: masking cools the whole catalog, so real cache hits would mislead.
        self._rival = _SharedPrefixes()
        self._lone_requests, self._lone_since = 0, 0.0

    def price(self, names: Names, step: Situation, terms: ModelProfile) -> float:
        """Of calling the model now with this list."""
        kept = step.previous is not None and step.previous.shown == names
        return _price(names, step, terms, self._ours, kept)

    def rival_price(self, step: Situation, terms: ModelProfile) -> float:
        return _price(step.tools.names, step, terms, self._rival, step.previous is not None)

    def is_behind(self, step: Situation, terms: ModelProfile) -> bool:
        """Whether going back to all tools now would leave the bill above the rival's."""
        ours = self.spent + self.price(step.tools.names, step, terms)
        return ours > _TOLERANCE * (self.rival_spent + self.rival_price(step, terms))

    def cache_depth(self, step: Situation, terms: ModelProfile) -> CacheDepth:
        """A history that no later request repeats is not worth the surcharge for writing it."""
        all_lone = self._lone_requests >= _LONE_REQUESTS and not step.previous
        if all_lone and step.now - self._lone_since > terms.cache_seconds:
            return self._rival.depth(step.tools.names, step, terms.cache_seconds)
        return CacheDepth.MESSAGES

    def charge(self, names: Names, step: Situation, terms: ModelProfile) -> float:
        """For each model call."""
        price = self.price(names, step, terms)
        self.spent += price
        self._ours.note(names, step)
        return price

    def charge_rival(self, step: Situation, terms: ModelProfile) -> float:
        """Once for each request."""
        price = self.rival_price(step, terms)
        self.rival_spent += price
        self._rival.note(step.tools.names, step)
        if not self._lone_requests:
            self._lone_since = step.now
        continued = step.previous is not None or step.store_failed
        self._lone_requests = 0 if continued else self._lone_requests + 1
        return price


def _price(
    names: Names, step: Situation, terms: ModelProfile, shared: _SharedPrefixes, kept: bool
) -> float:
    size, prompt, last = step.size(names), step.prompt, step.previous
    if kept and last and last.model == step.model and step.now - last.sent_at < terms.cache_seconds:
        cached = size + prompt.system + prompt.history_before
    else:
        cached = (0, size, size + prompt.system)[shared.depth(names, step, terms.cache_seconds)]
    return terms.billed(size + prompt.tokens, cached)
