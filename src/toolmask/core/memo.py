"""An agent sends the same tools at every step, so what follows from them is worked out once.

A list that came from here is marked. A function under `per_catalog` remembers its answer for a
marked list, and marks that answer in turn. Nobody may change a marked list, or anything in it.
"""

import threading
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import ref

from cachetools import LRUCache

from toolmask.core.threads import needs_thread

F = TypeVar("F", bound=Callable[..., Any])

_MOST_BYTES, _LEAST_BYTES, _MOST_ANSWERS = 192 * 2**20, 20_000, 48
# Half for the parsed catalog, and half for its usual answers, which share most of its objects.
_BYTES_PER_BYTE = 16


class _Catalog:
    """Its answers keep its objects alive, so they are counted and dropped with it."""

    def __init__(self, size: int, parsed: Any) -> None:
        self.size, self.answers = size, LRUCache[Hashable, Any](_MOST_ANSWERS)
        self.parsed = _marked(parsed, self)


class _List(list[Any]):
    mark: object
    catalog: ref[_Catalog]


class _Tuple(tuple[Any, ...]):
    mark: object
    catalog: ref[_Catalog]


_MARKED: dict[type, Any] = {list: _List, tuple: _Tuple}
_KINDS = frozenset(_MARKED.values())
_KEPT = LRUCache[bytes, _Catalog](_MOST_BYTES, lambda catalog: min(catalog.size, _MOST_BYTES))
_LOCK = threading.Lock()


def is_marked(value: object) -> bool:
    return type(value) in _KINDS


def catalog_of(content: bytes, parse: Callable[[bytes], Any]) -> Any:
    with _LOCK:
        catalog = _KEPT.get(content)
    if catalog is None:
        needs_thread()
        catalog = _Catalog(_LEAST_BYTES + _BYTES_PER_BYTE * len(content), parse(content))
        with _LOCK:
            catalog = _KEPT.setdefault(content, catalog)
    return catalog.parsed


def per_catalog(function: F) -> F:
    """For a pure function of a list of tools, and of other arguments that can be hashed."""

    @wraps(function, updated=())
    def remembering(tools: Any, *arguments: Hashable) -> Any:
        if type(tools) not in _KINDS:
            return function(tools, *arguments)
        key, catalog = (tools.mark, function, arguments), tools.catalog()
        with _LOCK:
            if catalog and key in catalog.answers:
                return catalog.answers[key]
        needs_thread()
        answer = function(tools, *arguments)
        if catalog is None:  # Others have pushed it out since this request was read.
            return answer
        with _LOCK:
            return catalog.answers.setdefault(key, _marked(answer, catalog))

    return cast(F, remembering)


def _marked(value: Any, catalog: _Catalog) -> Any:
    if kind := _MARKED.get(type(value)):
        value = kind(value)
        value.mark, value.catalog = object(), ref(catalog)
    return value
