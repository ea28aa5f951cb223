"""Adds up the `usage` objects of several replies, in either format."""

from typing import Any


def summed(earlier: Any, later: Any) -> Any:
    """Field by field, so that counts we do not know are added too."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | {name: summed(earlier.get(name), value) for name, value in later.items()}
    if isinstance(earlier, list) and isinstance(later, list):
        return earlier + later
    if type(earlier) in (int, float) and type(later) in (int, float):
        return earlier + later
    return earlier if later is None else later
