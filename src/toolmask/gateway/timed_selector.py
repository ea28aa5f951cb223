"""Selection as a request needs it: in time, and with every tool if anything goes wrong."""

import asyncio
import logging
import threading
from collections.abc import Collection
from functools import partial
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.record import Record
from toolmask.core.selection import Reason, Selection
from toolmask.core.threads import Threads
from toolmask.core.tool import ToolSet
from toolmask.core.waits import Waits
from toolmask.gateway.live_releases import LiveRelease
from toolmask.selection.counts import Counts

_log = logging.getLogger("toolmask")
_THREADS = Threads(32, "select")
_AHEAD = threading.Semaphore(2)  # Rankings that a request waits for need the other threads.


class TimedSelector:
    """Ranks the tools for one agent, within a time limit."""

    def __init__(self, live: LiveRelease, seconds: float, waits: Waits) -> None:
        self._live, self._seconds, self._waits = live, seconds, waits

    def waiting(self, seconds: float) -> "TimedSelector":
        """Gives a selector that waits at least so long for a new catalog."""
        return TimedSelector(self._live, max(seconds, self._seconds), self._waits)

    def read(self, text: str, tools: ToolSet) -> None:
        """Embeds the model's words while the client runs its tools. Nothing waits for it."""

        def work() -> None:
            try:
                assert selector
                selector.read(text, tools)
            finally:
                _AHEAD.release()

        if (selector := self._live.selector) and text and _AHEAD.acquire(blocking=False):
            asyncio.get_running_loop().call_soon(_THREADS.start, work)  # The answer goes first.

    async def select(
        self,
        conversation: Conversation,
        definitions: list[Any],
        tools: ToolSet,
        always: Collection[str] = (),
        counts: Counts | None = None,
    ) -> Selection:
        if not tools.names:
            return Selection.unranked(definitions, tools, Reason.NO_TOOLS)
        if (selector := self._live.selector) is None:
            return Selection.unranked(definitions, tools, Reason.NO_ARTIFACT)
        work = partial(
            selector.select_from, conversation, definitions, tools, always, counts, self._seconds
        )
        try:
            return await _THREADS.run(work, self._seconds + self._waits.ranking)
        except Exception as error:
            _log.error("selection failed with %s; showing every tool", type(error).__name__)
            is_slow = isinstance(error, TimeoutError)
            reason = Reason.SELECTOR_SLOW if is_slow else Reason.SELECTOR_FAILED
            return Selection.unranked(definitions, tools, reason)

    def note(self, conversation: Conversation, record: Record) -> None:
        """Records what is logged whether or not there is a ranking."""
        record.ranking.history_length = len(conversation.calls)
        if selector := self._live.selector:
            record.ranking.method = selector.artifact.method
            record.ranking.artifact = selector.version
        record.faults.artifact_fault = True if self._live.fault else None

    async def recorded(
        self,
        conversation: Conversation,
        definitions: list[Any],
        tools: ToolSet,
        always: Collection[str],
        counts: Counts | None,
        record: Record,
    ) -> Selection:
        with record.timing("select"):
            selection = await self.select(conversation, definitions, tools, always, counts)
        record.ranking.fallback = None if selection.reason is Reason.SHORTLIST else selection.reason
        record.ranking.fallback_level = selection.level
        record.offered, record.ranking.shortlisted = len(selection.offered), len(selection.names)
        record.ranking.confidence = round(selection.ranking[0][1], 3) if selection.ranking else None
        record.ranking.learned_from = selection.learned_from or None
        record.ranking.tokens_offered = selection.tokens_offered
        record.ranking.tokens_shortlisted = selection.tokens_shown
        record.ranking.recommender_input_tokens = selection.usage.input_tokens or None
        record.ranking.recommender_output_tokens = selection.usage.output_tokens or None
        return selection
