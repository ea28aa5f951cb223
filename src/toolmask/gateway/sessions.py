"""The session store, as requests use it. A failing or slow store never holds one up for long."""

import asyncio
import hashlib
import hmac
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from toolmask.core.conversation import Conversation
from toolmask.core.json_data import compact_json
from toolmask.core.record import Record
from toolmask.core.store import RECENT_STEPS, SessionStore, Step
from toolmask.core.threads import Threads
from toolmask.core.waits import Waits
from toolmask.protocols.transcript import Transcript

T = TypeVar("T")

_log = logging.getLogger("toolmask")
_THREADS = 64
_TIMEOUTS_BEFORE_PAUSE = 3
_VARIANTS = 4


def digest(caller_key: str, *parts: object) -> str:
    """Keyed by the caller's secret: callers stay apart, and a table's reader cannot guess."""
    return hmac.digest(caller_key.encode(), compact_json(parts).encode(), "sha256").hex()


@dataclass(frozen=True, slots=True)
class StepKeys:
    own: str = ""
    previous: str | None = None

    @classmethod
    def of(cls, caller_key: str, model: str, tools: str, transcript: Transcript) -> "StepKeys":
        opening = compact_json([model, tools]) + transcript.system + transcript.before
        running = hmac.new(caller_key.encode(), opening.encode(), hashlib.sha256)
        previous = running.hexdigest() if transcript.before else None
        running.update(transcript.since.encode())
        return cls(running.hexdigest(), previous)


@dataclass(frozen=True, slots=True)
class Recalled:
    previous: Step | None = None
    same: Step | None = None
    """The latest answer to this very request."""
    failed: bool = False


class Sessions:
    def __init__(self, store: SessionStore, waits: Waits) -> None:
        self._store, self._waits = store, waits
        self._threads = Threads(_THREADS, "store")
        self._timeouts, self._paused_until = 0, 0.0
        self._writes_fail = False

    async def recall(self, keys: StepKeys, conversation: Conversation, record: Record) -> Recalled:
        wanted = filter(None, (keys.own, keys.previous))
        found = await asyncio.gather(*(self.steps(key, record, _VARIANTS) for key in wanted))
        same, earlier = found[0], found[1] if keys.previous else []
        if earlier is None or (not earlier and (same is None or self._writes_fail)):
            return Recalled(failed=True)
        # Conversations that open alike may have been given different lists, and then parted.
        said = (m for m in reversed(conversation.messages) if m.role == "assistant")
        calls = next((message.calls for message in said), ())
        matching = [step for step in earlier if step.calls == calls] or earlier
        return Recalled(matching[-1] if matching else None, same[-1] if same else None)

    async def add(self, key: str, step: Step, record: Record) -> None:
        def write() -> bool:
            self._store.add(key, step)
            return True

        self._writes_fail = not await self._guarded(write, record)

    async def steps(self, key: str, record: Record, limit: int = RECENT_STEPS) -> list[Step] | None:
        """None if the store cannot say."""
        return await self._guarded(lambda: self._store.steps(key, limit), record)

    async def _guarded(self, work: Callable[[], T], record: Record) -> T | None:
        if time.monotonic() < self._paused_until:
            record.store_error = "Paused"
            return None
        started = time.monotonic()
        try:
            result = await self._threads.run(work, self._waits.store)
        except Exception as error:
            record.store_error = type(error).__name__
            _log.error("the session store failed: %s", str(error) or record.store_error)
            self._timeouts += time.monotonic() - started > self._waits.store / 2
            if self._timeouts >= _TIMEOUTS_BEFORE_PAUSE:
                self._paused_until = time.monotonic() + self._waits.store_pause
            return None
        self._timeouts = 0
        return result
