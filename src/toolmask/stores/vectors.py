"""Tools' vectors in a store, so that processes work them out once between them."""

import logging

from toolmask.core.store import Journal

_log = logging.getLogger("toolmask")
_SECONDS = 30 * 86_400


class StoredVectors:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def get(self, key: str) -> bytes | None:
        try:
            return next((content for _, content in self._journal.newest(key, 1)), None)
        except Exception as error:
            _log.warning("the store gave no vectors: %s", type(error).__name__)
            return None

    def put(self, key: str, value: bytes) -> None:
        try:
            self._journal.put(key, 1, value, _SECONDS)
        except Exception as error:
            _log.warning("the store took no vectors: %s", type(error).__name__)
