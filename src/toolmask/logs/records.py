"""Splits a file of JSON Lines, a JSON array or a run of JSON values into records."""

import json
import re
from collections.abc import Iterator
from typing import Any

from toolmask.core.errors import InputError

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[\s\ufeff]*")  # Files joined with `cat` keep their byte-order marks.
_SEPARATOR = re.compile(r"[\s,]*")
_SPANS_LINES = re.compile(r"[^\n]*[\[{,][ \t\r]*\n")


def split_records(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each record with its line. A line that is not JSON comes as an InputError."""
    if _SPANS_LINES.match(text, _skip(_SPACE, text, 0)):
        for number, record in _values(text):
            if isinstance(record, InputError):  # There is no telling how many records follow it.
                raise InputError(f"{name}:{number}: {record}")
            yield number, record
        return
    # Only a newline ends a line: JSON strings may hold the other line separators.
    for number, line in enumerate(text.split("\n"), 1):
        yield from ((number, record) for _, record in _values(line))


def _values(text: str) -> Iterator[tuple[int, Any]]:
    position, line, counted = 0, 1, 0
    try:
        while (position := _skip(_SPACE, text, position)) < len(text):
            value, end = _DECODER.raw_decode(text, position)
            found = (
                _elements(text, position, value) if _holds_records(value) else [(position, value)]
            )
            for start, record in found:
                line, counted = line + text.count("\n", counted, start), start
                yield line, record
            position = end
    except json.JSONDecodeError as error:
        yield error.lineno, InputError(f"not valid JSON: {error.msg}, at column {error.colno}")
    except (RecursionError, ValueError):
        yield line, InputError("nested too deeply, or a number is too long")


def _holds_records(value: Any) -> bool:
    """An array of messages is itself one record."""
    return isinstance(value, list) and not any(isinstance(v, dict) and "role" in v for v in value)


def _elements(text: str, start: int, values: list[Any]) -> Iterator[tuple[int, Any]]:
    position = start + 1
    for value in values:
        position = _skip(_SEPARATOR, text, position)
        yield position, value
        position = _DECODER.raw_decode(text, position)[1]


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
