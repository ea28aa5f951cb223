"""JSON values as plain Python data."""

import json
from typing import Any

Json = dict[str, Any]


def compact_json(value: object) -> str:
    """ASCII only, so that a lone surrogate in a caller's text can be sent on."""
    return json.dumps(value, separators=(",", ":"), default=str)
