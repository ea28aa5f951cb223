"""Each agent's counts, as requests read them and add to them.

Lambda freezes between requests, so it is a request that fetches what other replicas have counted.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache

from toolmask.core.keys import DEFAULT_NAME
from toolmask.core.record import Record
from toolmask.core.tool import Names, ToolSet
from toolmask.selection.counts import Counts, Sighting
from toolmask.stores.circuit_breaker import CircuitBreaker
from toolmask.stores.counts import Owner, StoredCounts

_AGENTS, _CATALOGS = 64, 1024
_FRESH_SECONDS, _REGISTER_SECONDS = 30, 86_400
_BUSY_SHARE = 0.1


@dataclass(slots=True)
class _Held:
    counts: Counts = field(default_factory=Counts)
    read_at: float = -math.inf
    is_busy: bool = False
    registered: tuple[Owner, float] | None = None


class Learner:
    def __init__(
        self, stored: StoredCounts, guarded: CircuitBreaker, clock: Callable[[], float]
    ) -> None:
        self._stored, self._guarded, self._clock = stored, guarded, clock
        self._owners = LRUCache[tuple[str, str], Owner](_CATALOGS)
        self._held = LRUCache[str, _Held](_AGENTS)

    async def counts(self, agent: str, tools: ToolSet, record: Record) -> Counts | None:
        if not tools.names or not (owner := await self._owner(agent, tools, record)):
            return None
        held, now = self._held.setdefault(owner.name, _Held()), self._clock()
        if now - held.read_at >= _FRESH_SECONDS:
            held.read_at = now
            if read := await self._guarded(lambda: self._stored.read(owner.name), record):
                held.counts, held.is_busy = read
        return held.counts

    def counting(
        self, agent: str, tools: ToolSet, earlier: Sequence[Names], calls: Names
    ) -> Callable[[], None]:
        """Gives the write that counts the `calls` of the answer after the `earlier` ones."""
        owner, now = self._owners.get((agent, tools.digest)), self._clock()
        held = self._held.get(owner.name) if owner else None

        def write() -> None:
            if not (owner and held and calls) or (held.is_busy and random.random() > _BUSY_SHARE):
                return
            seen = Sighting.of([tools.known(each) for each in earlier], calls, now)
            if seen.facts:
                held.counts.add(seen)
                self._stored.add(owner.name, seen)
            known = held.registered
            if not (known and known[0] == owner and now - known[1] < _REGISTER_SECONDS):
                self._stored.register(owner)
                held.registered = owner, now

        return write

    async def _owner(self, agent: str, tools: ToolSet, record: Record) -> Owner | None:
        def find() -> Owner:
            known = self._stored.owners() if agent == DEFAULT_NAME else []
            return Owner.of(agent, tools.names, known)

        if not (owner := self._owners.get((agent, tools.digest))) and (
            owner := await self._guarded(find, record)
        ):
            self._owners[agent, tools.digest] = owner
        return owner
