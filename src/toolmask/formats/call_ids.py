"""Signed reasoning travels in a tool call's id, the one field that every OpenAI client returns."""

import base64
import binascii

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.shapes import objects, parse_json

# Clients store these ids, so a new form needs a new number, and the old one must still open.
MARK = "__thinking1_"


def with_reasoning(call_id: str, reasoning: list[Json]) -> str:
    """`reasoning` holds the values of Converse's `reasoningContent` blocks."""
    if not reasoning:
        return call_id
    packed = base64.urlsafe_b64encode(compact_json(reasoning).encode())
    return call_id + MARK + packed.decode().rstrip("=")


def split_reasoning(call_id: str) -> tuple[str, list[Json]]:
    """An id that a client has cut short has lost its reasoning, but is still an id."""
    own, _, packed = call_id.partition(MARK)
    if not packed:
        return own, []
    try:
        reasoning = parse_json(base64.urlsafe_b64decode(packed.encode() + b"=="), "the id")
        return own, [block for block, _ in objects(reasoning, "the id")]
    except (binascii.Error, InputError, UnicodeError):
        return own, []
