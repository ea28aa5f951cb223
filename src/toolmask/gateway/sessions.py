"""One caller's view of the session store. A failing store never fails a request."""

import hmac
import logging
from dataclasses import dataclass, field

from toolmask.core.json_data import compact_json
from toolmask.core.record import Record
from toolmask.core.store import SessionStore, Step

_log = logging.getLogger("toolmask")


@dataclass(frozen=True, slots=True)
class Sessions:
    store: SessionStore
    caller_key: str = field(repr=False)
    record: Record

    def digest(self, *parts: object) -> str:
        """Keyed by the caller's secret: callers stay apart, and a table's reader cannot guess."""
        return hmac.digest(self.caller_key.encode(), compact_json(parts).encode(), "sha256").hex()

    def add(self, key: str, step: Step) -> None:
        try:
            self.store.add(key, step)
        except Exception as error:
            self._failed(error)

    def steps(self, key: str) -> list[Step] | None:
        """None if the store cannot say."""
        try:
            return self.store.steps(key)
        except Exception as error:
            self._failed(error)
            return None

    def _failed(self, error: Exception) -> None:
        self.record.store_error = type(error).__name__
        _log.error("the session store failed: %s", error)
