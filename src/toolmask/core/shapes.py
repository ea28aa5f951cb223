"""Reading JSON of an expected shape, with errors that say where it differs."""

import math
from collections.abc import Iterator
from typing import Any, TypeVar

from toolmask.core.errors import InputError, LimitError
from toolmask.core.json_data import Json, loaded

T = TypeVar("T")

MAX_DEPTH = 100
_NESTING = (dict, list)
_KINDS: dict[type, str] = {dict: "an object", list: "an array", str: "a string"}


def parse_json(data: str | bytes, source: str, depth: int = 0) -> Any:
    """`depth` is how deep it lies in its source."""
    try:
        value = loaded(data, _finite)
    except RecursionError:
        raise _too_deep(source) from None
    except ValueError as error:
        raise InputError(f"{source} is not valid JSON: {error}") from None
    if depth + len(data) // 2 > MAX_DEPTH:  # Each level takes two brackets.
        check_depth(value, source, depth)
    return value


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return value


def check_depth(value: object, source: str, depth: int = 0) -> None:
    """Past this check, code may walk the value by recursion."""
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1 - depth):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, _NESTING)
        ]
        if not level:
            return
    raise _too_deep(source)


def _too_deep(source: str) -> InputError:
    return LimitError(f"{source} is nested deeper than the limit of {MAX_DEPTH} levels")


def plain(value: Any) -> Any:
    """Turns an SDK's pydantic object, such as an OpenAI message or an MCP tool, into a dict."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    return value


def expect(value: object, kind: type[T], where: str) -> T:
    if not isinstance(value, kind):
        problem = "is missing" if value is None else f"must be {_KINDS[kind]}"
        raise InputError(f"{where} {problem}")
    return value


def optional(value: object, kind: type[T], where: str) -> T:
    """Checks a value's type as `expect` does, but reads null or absent as empty."""
    return kind() if value is None else expect(value, kind, where)


def objects(values: object, where: str) -> Iterator[tuple[Json, str]]:
    """Yields each object of an optional array, with its place."""
    for index, value in enumerate(optional(values, list, where)):
        place = f"{where}[{index}]"
        yield expect(plain(value), dict, place), place


def typed(fields: Json, name: str, kind: type[T], where: str = "") -> T:
    """Reads a field that must be there."""
    return expect(fields.get(name), kind, f"{where}.{name}" if where else name)


def given(fields: Json, name: str, kind: type[T], where: str = "") -> T:
    """Reads a field that counts as empty if it is null or absent."""
    return optional(fields.get(name), kind, f"{where}.{name}" if where else name)


def number(fields: Json, name: str) -> Any:
    if (value := fields.get(name)) is not None and type(value) not in (int, float):
        raise InputError(f"{name} must be a number")
    return value


def strings(values: object, where: str) -> tuple[str, ...]:
    """Reads an optional array of strings, or one string."""
    listed = [values] if isinstance(values, str) else optional(values, list, where)
    return tuple(expect(value, str, f"each of {where}") for value in listed)


def json_object(text: str) -> Json | None:
    """Gives a call's arguments, or None if they are no object. A call with none may be blank."""
    try:
        value = parse_json(text.strip() or "{}", "arguments")
    except InputError:
        return None
    return value if isinstance(value, dict) else None


def quoted(value: object) -> str:
    """Gives a caller's value, fit for a one-line message."""
    return repr(value[:80] if isinstance(value, str) else value)[:80]
