"""Recognises a list of tool definitions that was read before."""

import copy
import hashlib
import threading
from typing import Any
from weakref import WeakValueDictionary

from cachetools import LRUCache
from msgspec import Struct

from toolmask.core.json_data import compact_json
from toolmask.core.memo import is_marked, per_catalog
from toolmask.core.shapes import check_depth
from toolmask.core.threads import needs_thread
from toolmask.core.tool import ToolSet
from toolmask.protocols.tools import quick_name, read_tools

_CACHED_BYTES = 384 * 2**20
# What a set keeps alive: its definitions as Python objects, their word index, and their vectors.
_BYTES_PER_TOKEN, _BYTES_PER_TOOL, _BYTES_PER_SET = 64, 10_000, 50_000


class _Entry(Struct, frozen=True, weakref=True):
    definitions: list[Any]
    tools: ToolSet
    size: int


class ToolSets:
    def __init__(self) -> None:
        self._by_digest = LRUCache[str, _Entry](_CACHED_BYTES, lambda entry: entry.size)
        self._by_names = WeakValueDictionary[int, _Entry]()
        self._lock = threading.Lock()

    def read(self, definitions: list[Any]) -> ToolSet:
        if is_marked(definitions):
            digest = _digest(definitions)
            with self._lock:
                if known := self._by_digest.get(digest):
                    return known.tools
        # Comparing with a copy is many times faster than hashing or parsing the definitions.
        names = hash(tuple(map(quick_name, definitions)))
        entry = self._by_names.get(names)
        if entry is None or entry.definitions != definitions:
            entry = self._entry(definitions)
        with self._lock:
            if entry.size <= _CACHED_BYTES:
                entry = self._by_digest.setdefault(entry.tools.digest, entry)
                self._by_names[names] = entry
        return entry.tools

    def _entry(self, definitions: list[Any]) -> _Entry:
        needs_thread()
        if not is_marked(definitions):
            check_depth(definitions, "tools")
        digest = _digest(definitions)
        with self._lock:
            if known := self._by_digest.get(digest):
                return known
        # So that a caller's later edit is noticed.
        kept = definitions if is_marked(definitions) else copy.deepcopy(definitions)
        tools = ToolSet(read_tools(kept), digest)
        size = _BYTES_PER_SET + _BYTES_PER_TOKEN * tools.tokens + _BYTES_PER_TOOL * len(kept)
        return _Entry(kept, tools, size)


@per_catalog
def _digest(definitions: list[Any]) -> str:
    return hashlib.sha256(compact_json(definitions).encode()).hexdigest()
