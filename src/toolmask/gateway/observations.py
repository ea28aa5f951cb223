"""What a model has been seen to do for an agent. That outranks its profile.

docs/models.md has the rules and the stored format.
"""

import hashlib
import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum

from cachetools import LRUCache

from toolmask.core.json_data import compact_json
from toolmask.core.profile import ModelProfile
from toolmask.core.record import Record
from toolmask.core.store import Journal
from toolmask.stores.circuit_breaker import CircuitBreaker

_FORMAT, _REMEMBERED, _MOST_ENTRIES = 1, 1024, 16
_DAY, _FRESH_SECONDS, _WRITE_AGAIN_SECONDS = 86_400, 30, 3600


class Trait(IntEnum):
    """Each value is the place of its entry in the store."""

    SEARCHES = 1
    CACHES = 2


_SECONDS = {Trait.SEARCHES: 14 * _DAY, Trait.CACHES: _DAY}
_DOUBTS_TO_DENY = {Trait.SEARCHES: 30, Trait.CACHES: 5}
_SEEN_BEFORE = 6
"""It takes so many times more doubt to deny what has been seen, as a cache may miss by chance."""


@dataclass(slots=True)
class _Known:
    findings: dict[Trait, tuple[bool, float]] = field(default_factory=dict)
    """Each is what was found, and when."""
    doubts: dict[Trait, float] = field(default_factory=dict)
    read_at: float = -math.inf


class Observations:
    def __init__(
        self, journal: Journal, upstream: str, guarded: CircuitBreaker, clock: Callable[[], float]
    ) -> None:
        self._journal, self._upstream = journal, upstream
        self._guarded, self._clock = guarded, clock
        self._known = LRUCache[tuple[str, str], _Known](_REMEMBERED)

    async def corrected(
        self, agent: str, model: str, profile: ModelProfile, record: Record
    ) -> ModelProfile:
        known, now = self._known.setdefault((agent, model), _Known()), self._clock()
        if now - known.read_at >= _FRESH_SECONDS:
            known.read_at, key = now, self._key(agent, model)
            stored = await self._guarded(lambda: self._read(key), record)
            for trait, (found, at) in (stored or {}).items():
                if at >= known.findings.get(trait, (False, 0))[1]:
                    known.findings[trait] = found, at
        return corrected(profile, *(self._found(known, trait) for trait in Trait))

    def note(
        self, agent: str, model: str, trait: Trait, is_seen: bool, doubt: float = 1
    ) -> list[Callable[[], None]]:
        """Takes one sighting, or one chance that passed without. Gives the write, if one is due."""
        known, now = self._known.setdefault((agent, model), _Known()), self._clock()
        doubts = known.doubts[trait] = 0 if is_seen else known.doubts.get(trait, 0) + doubt
        found = self._found(known, trait)
        if not is_seen and doubts < _DOUBTS_TO_DENY[trait] * (_SEEN_BEFORE if found else 1):
            return []
        if found is is_seen and now - known.findings[trait][1] < _WRITE_AGAIN_SECONDS:
            return []
        known.findings[trait], key = (is_seen, now), self._key(agent, model)
        content = compact_json({"toolmask_observed": _FORMAT, "found": is_seen, "at": now}).encode()
        return [lambda: self._journal.put(key, int(trait), content, _SECONDS[trait])]

    def _read(self, key: str) -> dict[Trait, tuple[bool, float]]:
        """An entry that is damaged, or of a later release, says nothing."""
        findings = {}
        for place, content in self._journal.newest(key, _MOST_ENTRIES):
            with suppress(ValueError):
                match json.loads(content):
                    case {"toolmask_observed": 1, "found": bool(found), "at": int(at) | float(at)}:
                        findings[Trait(place)] = found, float(at)
        return findings

    def _found(self, known: _Known, trait: Trait) -> bool | None:
        found, at = known.findings.get(trait, (None, 0))
        return found if self._clock() - at < _SECONDS[trait] else None

    def _key(self, agent: str, model: str) -> str:
        named = compact_json([self._upstream, agent, model]).encode()
        return f"observed#{hashlib.sha256(named).hexdigest()[:32]}"


def corrected(profile: ModelProfile, searches: bool | None, caches: bool | None) -> ModelProfile:
    """A model that was said to search, and has not, still sees the names, so as to show it."""
    if searches is not None and profile.searches is None:
        profile = replace(profile, searches=searches)
    elif searches is False and profile.searches:
        profile = replace(profile, searches=None)
    if caches is not None and caches != profile.has_cache:
        read = ModelProfile().cache_read if caches else 1
        profile = replace(profile, cache_read=read, cache_write=1)
    return profile
