"""An agent sends the same tools at every step, so what follows from them is worked out once.

A list that came from here is marked. A function under `per_catalog` remembers its answer for a
marked list, and marks that answer in turn. Nobody may change a marked list, or anything in it.
"""

import threading
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

from cachetools import LRUCache

from toolmask.core.threads import needs_thread

F = TypeVar("F", bound=Callable[..., Any])

_MOST_BYTES, _ENTRY_BYTES = 192 * 2**20, 1000
_PARSED_BYTES_PER_BYTE = 8


class _List(list[Any]):
    mark: object
    size: int


class _Tuple(tuple[Any, ...]):
    mark: object
    size: int


_MARKED: dict[type, Any] = {list: _List, tuple: _Tuple}
_KINDS = frozenset(_MARKED.values())
_KEPT = LRUCache[Hashable, tuple[Any, int]](_MOST_BYTES, lambda entry: min(entry[1], _MOST_BYTES))
_LOCK = threading.Lock()


def is_marked(value: object) -> bool:
    return type(value) in _KINDS


def catalog_of(content: bytes, parse: Callable[[bytes], Any]) -> Any:
    return _remembered(content, _PARSED_BYTES_PER_BYTE * len(content), lambda: parse(content))


def per_catalog(function: F) -> F:
    """For a pure function of a list of tools, and of other arguments that can be hashed."""

    @wraps(function, updated=())
    def remembering(tools: Any, *arguments: Hashable) -> Any:
        if type(tools) not in _KINDS:
            return function(tools, *arguments)
        key = tools.mark, function, arguments
        return _remembered(key, tools.size, lambda: function(tools, *arguments))

    return cast(F, remembering)


def _remembered(key: Hashable, size: int, work_out: Callable[[], Any]) -> Any:
    with _LOCK:
        if entry := _KEPT.get(key):
            return entry[0]
    needs_thread()
    if kind := _MARKED.get(type(value := work_out())):
        value = kind(value)
        value.mark, value.size = object(), size
    if isinstance(value, bytes):
        size = len(value)
    elif not value or isinstance(value, bool | str):
        size = 0
    with _LOCK:
        return _KEPT.setdefault(key, (value, size + _ENTRY_BYTES))[0]
