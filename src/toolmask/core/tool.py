"""A tool definition, whatever format it came in."""

from dataclasses import dataclass

from toolmask.core.json_data import Json


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    schema: Json
    position: int
    """Where the definition stands in the caller's list."""
    tokens: int
    """An estimate of what the definition adds to a prompt."""
