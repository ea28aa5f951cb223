"""Reads and writes a request's body, without parsing or writing a known catalog again."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.memo import catalog_of, is_marked, per_catalog
from toolmask.core.shapes import expect, parse_json

_SOURCE = "the request body"
_SPLIT = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_parse = partial(parse_json, source=_SOURCE)


def read_body(content: bytes) -> Json:
    try:
        return _fields(content, 1)
    except (InputError, RecursionError, ValueError):
        # Slower, but it takes all that services do, such as half an emoji, or names the fault.
        return expect(_parse(content), dict, _SOURCE)


def _fields(content: bytes | msgspec.Raw, depth: int) -> Json:
    def value(name: str, raw: msgspec.Raw) -> Any:
        if name == "tools":
            return catalog_of(bytes(raw), partial(_parse, depth=depth))
        is_holder = name == "toolConfig" and depth == 1
        return _fields(raw, 2) if is_holder else _parse(bytes(raw), depth=depth)

    return {name: value(name, raw) for name, raw in _SPLIT(content).items()}


def written(body: Json) -> bytes:
    """As `compact_json` would write it."""
    return b"".join(_pieces(body))


def _pieces(fields: Json) -> Iterator[bytes]:
    for number, (name, value) in enumerate(fields.items()):
        yield f"{',' if number else '{'}{compact_json(name)}:".encode()
        is_holder = isinstance(value, dict) and any(map(is_marked, value.values()))
        yield from _pieces(value) if is_holder else [_encoded(value)]
    yield b"}" if fields else b"{}"


@per_catalog
def _encoded(value: Any) -> bytes:
    return compact_json(value).encode()
