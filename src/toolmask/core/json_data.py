"""JSON values as plain Python data."""

import json
from typing import Any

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


def compact_json(value: object) -> str:
    """ASCII only, so that a lone surrogate in a caller's text can be sent on."""
    return _ENCODER.encode(value)
