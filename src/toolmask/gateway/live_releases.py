"""Each agent's selector, policy and limits, kept up with its release.

Lambda freezes between requests, so a request starts each look at a release.
"""

import contextvars
import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from toolmask.core.errors import ToolmaskError
from toolmask.core.keys import DEFAULT_NAME
from toolmask.core.release import Release
from toolmask.core.threads import in_thread
from toolmask.core.waits import Waits
from toolmask.selector import Selector

_log = logging.getLogger("toolmask")
_EARLIER_VERSIONS = 3
_MOST_AGENTS, _SELECTOR_BYTES = 1024, 32 * 2**20

Load = Callable[[str | None], Selector]
"""Takes a published version, or None for the deployed selector."""


class LiveRelease:
    def __init__(
        self, load: Load, read_release: Callable[[], Release] | None, waits: Waits
    ) -> None:
        """With no release to read, the deployed selector is loaded now, and may raise."""
        self._load, self._read_release, self._waits = load, read_release, waits
        self.selector: Selector | None = None
        self.release = Release()
        self.fault: str | None = None
        """Why the selector is not the one that the release names."""
        self._version: str | None = None
        self._first_due = time.monotonic() + waits.first_release
        if read_release is None:
            self._take_up(None)
        else:
            self._first = self._start_update()

    @property
    def version(self) -> str | None:
        return self.selector.version if self.selector else None

    def wait_for_first(self) -> None:
        if self._read_release:
            self._first.join(max(self._first_due - time.monotonic(), 0))

    async def refresh(self) -> None:
        """Waits a moment, so that the first request after a pause already gets what is live."""
        if self._read_release is None:
            return
        if self._first.is_alive():
            await in_thread(self.wait_for_first)
        elif (
            not self._updating.is_alive()
            and time.time() - self._checked_at >= self._waits.release_check
        ):
            await in_thread(partial(self._start_update().join, self._waits.release))

    def _start_update(self) -> threading.Thread:
        # The wall clock, which goes on while the process is frozen.
        self._checked_at = time.time()
        run = contextvars.copy_context().run
        self._updating = threading.Thread(target=run, args=[self._update], daemon=True)
        self._updating.start()
        return self._updating

    def _update(self) -> None:
        assert self._read_release is not None
        try:
            self.release = self._read_release()
            if self.selector is None or self.release.version != self._version:
                self._take_up(self.release.version)
            self.fault = None
        except Exception as error:
            self.fault = str(error) if isinstance(error, ToolmaskError) else repr(error)
            for version in self.release.versions[-2::-1][:_EARLIER_VERSIONS]:
                if self.selector is None:
                    with suppress(Exception):
                        self._take_up(version)
            outcome = f"{self.version} goes on serving" if self.selector else "all tools are shown"
            _log.error("cannot take up the artifact, so %s: %s", outcome, self.fault)

    def _take_up(self, version: str | None) -> None:
        selector = self._load(version)
        self.selector, self._version = selector, version
        if selector.note:
            _log.warning("%s", selector.note)


class LiveReleases:
    """Agents with one artifact share its selector. Idle agents' are dropped when room runs out."""

    def __init__(
        self,
        load: Load,
        read_release: Callable[[str], Release] | None,
        waits: Waits,
        most_bytes: float = math.inf,
    ) -> None:
        self._load = load
        self._read = read_release
        self._waits = waits
        self._most_bytes = most_bytes
        self._loaded = WeakValueDictionary[str | None, Selector]()
        self._agents = OrderedDict[str, LiveRelease]()
        self._has_loaded = False
        self.default = self._live(DEFAULT_NAME)
        self.default.wait_for_first()

    async def of(self, agent: str) -> LiveRelease:
        live = self.default
        if self._read and agent != DEFAULT_NAME:
            self._agents[agent] = live = self._agents.get(agent) or self._live(agent)
            self._agents.move_to_end(agent)
        await live.refresh()
        if self._has_loaded or len(self._agents) > _MOST_AGENTS:
            self._has_loaded = False
            while len(self._agents) > _MOST_AGENTS or (len(self._agents) > 1 and self._is_full()):
                self._agents.popitem(last=False)
        return live

    def _is_full(self) -> bool:
        held = {live.selector for live in self._agents.values()} - {self.default.selector}
        sizes = (sum(a.nbytes for a in s.artifact.arrays.values()) for s in held if s)
        return sum(size + _SELECTOR_BYTES for size in sizes) > self._most_bytes

    def _live(self, agent: str) -> LiveRelease:
        return LiveRelease(self._shared, self._read and partial(self._read, agent), self._waits)

    def _shared(self, version: str | None) -> Selector:
        if (selector := self._loaded.get(version)) is None:
            self._loaded[version] = selector = self._load(version)
            self._has_loaded = True
        return selector
