"""Reads and writes a request's body, without parsing or writing a known catalog again."""

import re
import secrets
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
from cachetools import LRUCache

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json, utf8_json
from toolmask.core.memo import catalog_of, is_marked, per_catalog
from toolmask.core.shapes import expect, parse_json
from toolmask.core.threads import needs_thread

_SOURCE = "the request body"
_SPLIT = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_parse = partial(parse_json, source=_SOURCE)

_TOOLS = re.compile(rb'"tools"\s{0,9}:\s{0,9}(?=\[)')
_GAP = f'"{secrets.token_hex()}"'.encode()
_START_BYTES = 1000
# Within these, all that is done with a request takes milliseconds. A known catalog counts apart.
_SMALL_BYTES, _SMALL_OBJECTS, _SMALL_WITH_CATALOG = 2**18, 1500, 2**22
_BY_START, _LOCK = LRUCache[bytes, bytes](32 * 2**20, len), threading.Lock()


def read_body(content: bytes) -> Json:
    if len(content) > _SMALL_WITH_CATALOG:
        needs_thread()
    try:
        return _around_known_catalog(content) or _fields(_weighed(content), 1)
    except (InputError, RecursionError, ValueError):
        needs_thread()
        # Slower, but it takes all that services do, such as half an emoji, or names the fault.
        return expect(_parse(content), dict, _SOURCE)


def _around_known_catalog(content: bytes) -> Json | None:
    """Comparing its bytes is far quicker than finding where it ends."""
    if not (found := _TOOLS.search(content)):
        return None
    with _LOCK:
        known = _BY_START.get(content[(start := found.end()) : start + _START_BYTES])
    if not (known and content.startswith(known, start)):
        return None
    unplaced = [known]
    fields = _fields(_weighed(content[:start] + _GAP + content[start + len(known) :]), 1, unplaced)
    return None if unplaced else fields  # They were some other object's tools.


def _weighed(content: bytes) -> bytes:
    if len(content) > _SMALL_BYTES or content.count(b"{") > _SMALL_OBJECTS:
        needs_thread()
    return content


def _fields(content: bytes | msgspec.Raw, depth: int, cut: list[bytes] | None = None) -> Json:
    def value(name: str, raw: msgspec.Raw) -> Any:
        if name == "toolConfig" and depth == 1:
            return _fields(raw, 2, cut)
        text = bytes(raw)
        if name != "tools":
            return _parse(text, depth=depth)
        if cut and text == _GAP:
            text = cut.pop()
        elif _START_BYTES <= len(text) <= _BY_START.maxsize:
            with _LOCK:
                _BY_START[text[:_START_BYTES]] = text
        return catalog_of(text, partial(_parse, depth=depth))

    return {name: value(name, raw) for name, raw in _SPLIT(content).items()}


def written(body: Json) -> bytes:
    return b"".join(_pieces(body, utf8_json))


def written_reply(reply: Json) -> bytes:
    """A Responses reply, or an event that holds one, repeats the client's tools."""
    if _holds_catalog(reply) or _holds_catalog(reply.get("response")):
        return b"".join(_pieces(reply, _ascii_json))
    return _ascii_json(reply)


def _pieces(fields: Json, encode: Callable[[object], bytes]) -> Iterator[bytes]:
    for number, (name, value) in enumerate(fields.items()):
        yield (b"," if number else b"{") + utf8_json(name) + b":"
        if _holds_catalog(value):
            yield from _pieces(value, encode)
        else:
            yield _catalog_json(value) if is_marked(value) else encode(value)
    yield b"}" if fields else b"{}"


def _holds_catalog(value: object) -> bool:
    return isinstance(value, dict) and any(map(is_marked, value.values()))


def _ascii_json(value: object) -> bytes:
    return compact_json(value).encode()


_catalog_json = per_catalog(utf8_json)
