"""JSON values as plain Python data."""

import json
from typing import Any

import msgspec

Json = dict[str, Any]

_ENCODER = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False)


def summed(earlier: Any, later: Any) -> Any:
    """Field by field, so that counts we do not know are added too."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {name: summed(earlier.get(name), value) for name, value in later.items()}
    if isinstance(earlier, list) and isinstance(later, list):
        return earlier + later
    if type(earlier) in (int, float) and type(later) in (int, float):
        return earlier + later
    return earlier if later is None else later


def filled(**fields: Any) -> Json:
    """Without those that are unset or empty. Zero is a value."""
    return {name: value for name, value in fields.items() if value or type(value) in (int, float)}


def loaded(content: bytes | str, **options: Any) -> Any:
    """As `json.loads` with these options, which is slower and so gets only what msgspec refuses."""
    try:
        return msgspec.json.decode(content)
    except ValueError:
        return json.loads(content, **options)


def utf8_json(value: object) -> bytes:
    """Quicker than `compact_json`, but only for what `parse_json` read: NaN would become null."""
    try:
        return msgspec.json.encode(value)
    except (TypeError, UnicodeEncodeError):  # A library caller's own type, or half an emoji.
        return compact_json(value).encode()


def compact_json(value: object) -> str:
    """ASCII only, so that a lone surrogate in a caller's text can be sent on."""
    return _ENCODER.encode(value)
