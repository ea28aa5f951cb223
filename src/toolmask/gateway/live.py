"""The selector and policy that are in force, kept up with the release.

Lambda freezes between requests, so a request starts each look at the release.
"""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from toolmask.core.errors import ToolmaskError
from toolmask.core.release import Release
from toolmask.core.threads import in_thread
from toolmask.core.waits import Waits
from toolmask.selector import Selector

_log = logging.getLogger("toolmask")
_EARLIER_VERSIONS = 3


class LiveRelease:
    def __init__(
        self,
        load: Callable[[str | None], Selector],
        read_release: Callable[[], Release] | None,
        waits: Waits,
    ) -> None:
        """`load` takes a published version, or None for the deployed selector.

        With no release to read, that one is loaded now, and a failure is the caller's.
        """
        self._load, self._read_release, self._waits = load, read_release, waits
        self.selector: Selector | None = None
        self.release = Release()
        self.fault: str | None = None
        """Why the selector is not the one that the release names."""
        self._version: str | None = None
        if read_release is None:
            self._take_up(None)
        else:
            self._start_update().join(waits.first_release)

    @property
    def version(self) -> str | None:
        return self.selector.version if self.selector else None

    async def refresh(self) -> None:
        """Waits a moment, so that the first request after a pause already gets what is live."""
        if self._read_release is None or self._updating.is_alive():
            return
        if time.time() - self._checked_at >= self._waits.release_check:
            await in_thread(partial(self._start_update().join, self._waits.release))

    def _start_update(self) -> threading.Thread:
        # The wall clock, which goes on while the process is frozen.
        self._checked_at = time.time()
        self._updating = threading.Thread(target=self._update, daemon=True)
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
