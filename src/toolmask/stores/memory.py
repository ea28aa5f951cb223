"""Steps and entries in this process's memory."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from cachetools import LRUCache

from toolmask.core.store import RECENT_STEPS, Step

_MAX_NAMES = 2_000_000  # Tens of megabytes.
_STEP_OVERHEAD_IN_NAMES = 50
_MAX_BYTES, _ENTRY_OVERHEAD_BYTES = 64 * 2**20, 500
_KEYS, _ENTRIES_PER_KEY = 10_000, 1000

_Expiring = list[tuple[float, Step]]
_Entries = dict[int, tuple[float, bytes]]


class MemoryStore:
    def __init__(self, ttl_seconds: int, clock: Callable[[], float] = time.time) -> None:
        self._ttl_seconds = ttl_seconds
        self._clock = clock
        self._sessions: LRUCache[str, _Expiring] = LRUCache(_MAX_NAMES, _size)
        self._entries = LRUCache[str, _Entries](_MAX_BYTES, _bytes)
        self._counts = LRUCache[str, int](_KEYS)
        self._lock = threading.Lock()

    def add(self, key: str, step: Step) -> None:
        with self._lock:
            live = [entry for entry in self._live(key) if entry[1].position != step.position]
            live.append((self._clock() + self._ttl_seconds, step))
            self._sessions[key] = sorted(live, key=lambda entry: entry[1].position)[-RECENT_STEPS:]

    def steps(self, key: str, limit: int = RECENT_STEPS, position: int | None = None) -> list[Step]:
        with self._lock:
            return [step for _, step in self._live(key) if position in (None, step.position)][
                -limit:
            ]

    def put(self, key: str, position: int, content: bytes, seconds: int) -> None:
        with self._lock:
            entries = self._entries.pop(key, {})
            entries[position] = self._clock() + seconds, content
            if len(entries) > _ENTRIES_PER_KEY:
                del entries[next(iter(entries))]
            self._entries[key] = entries

    def newest(self, key: str, limit: int, after: int = 0) -> list[tuple[int, bytes]]:
        with self._lock:
            entries, now = sorted(self._entries.get(key, {}).items()), self._clock()
        return [(at, content) for at, (end, content) in entries if at > after and end > now][
            -limit:
        ]

    def together(self) -> AbstractContextManager[None]:
        return nullcontext()

    def count(self, key: str, amount: int, seconds: int) -> int:
        with self._lock:
            self._counts[key] = total = self._counts.get(key, 0) + amount
        return total

    def _live(self, key: str) -> _Expiring:
        return [entry for entry in self._sessions.get(key, []) if entry[0] > self._clock()]


def _size(entries: _Expiring) -> int:
    return min(sum(_STEP_OVERHEAD_IN_NAMES + len(step.shown) for _, step in entries), _MAX_NAMES)


def _bytes(entries: _Entries) -> int:
    sizes = (_ENTRY_OVERHEAD_BYTES + len(content) for _, content in entries.values())
    return min(sum(sizes), _MAX_BYTES)
