"""Calls to the store. A failing or slow one never holds a request up for long."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from toolmask.core.record import Record
from toolmask.core.threads import Threads
from toolmask.core.waits import Waits

T = TypeVar("T")

_log = logging.getLogger("toolmask")
_THREADS = 64
_TIMEOUTS_BEFORE_PAUSE = 3


class CircuitBreaker:
    def __init__(self, waits: Waits) -> None:
        self._waits, self._threads = waits, Threads(_THREADS, "store")
        self._timeouts, self._paused_until = 0, 0.0

    async def __call__(self, work: Callable[[], T], record: Record, tries: int = 1) -> T | None:
        """Runs the work, or gives None if the store fails. Only a quick failure is tried again."""
        if time.monotonic() < self._paused_until:
            record.faults.store_error = "Paused"
            return None
        started = time.monotonic()
        try:
            result = await self._threads.run(work, self._waits.store)
        except Exception as error:
            is_slow = time.monotonic() - started > self._waits.store / 2
            if tries > 1 and not is_slow:
                return await self(work, record, tries - 1)
            record.faults.store_error = type(error).__name__
            _log.error("the session store failed: %s", str(error) or record.faults.store_error)
            self._timeouts += is_slow
            if is_slow and self._timeouts >= _TIMEOUTS_BEFORE_PAUSE:
                self._paused_until = time.monotonic() + self._waits.store_pause
            return None
        self._timeouts = 0
        return result
