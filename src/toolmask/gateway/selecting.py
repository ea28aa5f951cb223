"""Selection as a request needs it: in time, and with every tool if anything goes wrong."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.errors import ToolmaskError
from toolmask.core.record import Record
from toolmask.core.selection import Reason, Selection
from toolmask.core.tool import ToolSet
from toolmask.selector import Selector

_log = logging.getLogger("toolmask")
_THREADS = 32
_GRACE_SECONDS = 1.0
"""Past the time for embedding, to rank."""
_START_SECONDS, _RELOAD_SECONDS = 5, 30


class Selecting:
    def __init__(self, load: Callable[[], Selector], seconds: float, is_remote: bool) -> None:
        """A remote artifact that cannot be had is asked for again, while every tool is shown."""
        self._load, self._seconds = load, seconds
        self._threads = ThreadPoolExecutor(_THREADS, "toolmask-select")
        self._selector = None if is_remote else self._announced(load())
        self._loading: Future[None] | None = None
        self._asked_at = 0.0
        if is_remote:
            wait([self._start_loading()], _START_SECONDS)

    @property
    def selector(self) -> Selector | None:
        is_idle = self._selector is None and self._loading is not None and self._loading.done()
        if is_idle and time.monotonic() - self._asked_at > _RELOAD_SECONDS:
            self._start_loading()
        return self._selector

    @property
    def version(self) -> str | None:
        return selector.version if (selector := self.selector) else None

    async def select(
        self,
        conversation: Conversation,
        definitions: list[Any],
        tools: ToolSet,
        always: Collection[str] = (),
    ) -> Selection:
        if not tools.names:
            return Selection.unranked(definitions, tools, Reason.NO_TOOLS)
        if (selector := self.selector) is None:
            return Selection.unranked(definitions, tools, Reason.NO_ARTIFACT)
        arguments = conversation, definitions, tools, always, self._seconds
        try:
            async with asyncio.timeout(self._seconds + _GRACE_SECONDS):
                loop = asyncio.get_running_loop()
                return await loop.run_in_executor(self._threads, selector.select_from, *arguments)
        except Exception as error:
            _log.error("selection failed with %s; showing every tool", type(error).__name__)
            is_slow = isinstance(error, TimeoutError)
            reason = Reason.SELECTOR_SLOW if is_slow else Reason.SELECTOR_FAILED
            return Selection.unranked(definitions, tools, reason)

    async def recorded(
        self,
        conversation: Conversation,
        definitions: list[Any],
        tools: ToolSet,
        always: Collection[str],
        record: Record,
    ) -> Selection:
        started = time.perf_counter()
        selection = await self.select(conversation, definitions, tools, always)
        record.select_ms = milliseconds_since(started)
        record.offered, record.shortlisted = len(selection.offered), len(selection.names)
        record.confidence = round(selection.ranking[0][1], 3) if selection.ranking else None
        record.tokens_offered = selection.tokens_offered
        record.tokens_shortlisted = selection.tokens_shown
        record.recommender_input_tokens = selection.usage.input_tokens or None
        record.recommender_output_tokens = selection.usage.output_tokens or None
        return selection

    def _start_loading(self) -> Future[None]:
        def load() -> None:
            try:
                self._selector = self._announced(self._load())
            except Exception as error:
                cause = error if isinstance(error, ToolmaskError) else repr(error)
                _log.error("no artifact, so every tool is shown: %s", cause)

        self._asked_at, self._loading = time.monotonic(), self._threads.submit(load)
        return self._loading

    def _announced(self, selector: Selector) -> Selector:
        if selector.note:
            _log.warning("%s", selector.note)
        return selector


def milliseconds_since(started: float) -> float:
    return round((time.perf_counter() - started) * 1000, 1)
