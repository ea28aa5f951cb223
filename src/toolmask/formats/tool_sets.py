"""Recognises a list of tool definitions that was read before."""

import copy
import hashlib
import threading
from collections import deque
from typing import Any

from toolmask.core.json_data import compact_json
from toolmask.core.tool import ToolSet
from toolmask.formats.shapes import check_depth
from toolmask.formats.tools import read_tools

_CACHED_SETS = 16


class ToolSets:
    def __init__(self) -> None:
        self._seen: deque[tuple[list[Any], ToolSet]] = deque(maxlen=_CACHED_SETS)
        self._lock = threading.Lock()

    def read(self, definitions: list[Any]) -> ToolSet:
        # Comparing with a copy is many times faster than hashing or parsing the definitions.
        with self._lock:
            for index, entry in enumerate(self._seen):
                if entry[0] == definitions:
                    del self._seen[index]
                    break
            else:
                entry = _entry(definitions)
            self._seen.appendleft(entry)
        return entry[1]


def _entry(definitions: list[Any]) -> tuple[list[Any], ToolSet]:
    check_depth(definitions, "tools")
    kept = copy.deepcopy(definitions)  # So that a caller's later edit is noticed.
    return kept, ToolSet(read_tools(kept), hashlib.sha256(compact_json(kept).encode()).hexdigest())
