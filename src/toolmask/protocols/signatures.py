"""How reasoning travels through a client whose protocol has no place for it.

Any reasoning can be written as text and a signature, which Converse and Messages clients send
back. For OpenAI's clients that goes into a call's id, the one field that all of them return.
Clients store both, so a new form needs a new number, and the old one must still open.
"""

import base64
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from toolmask.core.json_data import Json, compact_json, filled
from toolmask.core.messages import Origin, Reasoning
from toolmask.core.shapes import expect, given, objects, parse_json, typed

ID_MARK = "__thinking1_"
OWN = "toolmask:"
_PACKED, _WHOLE = f"{OWN}1:", f"{OWN}whole1:"


def signature_of(reasoning: Reasoning) -> str:
    if reasoning.origin == "claude":
        return str(reasoning.opaque.get("signature", ""))
    if reasoning.origin == "chat" and reasoning.opaque.keys() == {"field"}:
        return f"{OWN}{reasoning.opaque['field']}"
    return _PACKED + _pack([reasoning.origin, reasoning.opaque])


def signed(text: str, signature: str) -> Reasoning:
    if not signature.startswith(OWN):
        return Reasoning("claude", text, filled(signature=signature))
    match _unpack(signature.removeprefix(_PACKED)):
        case [origin, dict(opaque)] if origin in get_args(Origin):
            return Reasoning(origin, text, opaque)
    return Reasoning("chat", text, {"field": signature.removeprefix(OWN)})


def is_claudes(signature: object) -> bool:
    return isinstance(signature, str) and bool(signature) and not signature.startswith(OWN)


def as_block(reasoning: Reasoning) -> Json:
    """Gives the value of Converse's `reasoningContent`."""
    if "redacted" in reasoning.opaque:
        return {"redactedContent": reasoning.opaque["redacted"]}
    return {"reasoningText": {"text": reasoning.text, **filled(signature=signature_of(reasoning))}}


def from_block(block: Json, where: str) -> Reasoning:
    if "redactedContent" in block:
        return Reasoning("claude", "", {"redacted": typed(block, "redactedContent", str, where)})
    fields = typed(block, "reasoningText", dict, where)
    return signed(given(fields, "text", str, where), given(fields, "signature", str, where))


def packed(reasoning: Reasoning) -> str:
    """Packs reasoning for a Responses client, in place of OpenAI's encrypted reasoning."""
    return _WHOLE + _pack(as_block(reasoning))


def unpacked(text: str) -> Reasoning | None:
    try:
        is_ours = text.startswith(_WHOLE)
        return (
            from_block(expect(_unpack(text.removeprefix(_WHOLE)), dict, "it"), "it")
            if is_ours
            else None
        )
    except ValueError:
        return None


def with_reasoning(call_id: str, reasoning: Sequence[Reasoning]) -> str:
    return call_id + ID_MARK + _pack([*map(as_block, reasoning)]) if reasoning else call_id


def split_reasoning(call_id: str) -> tuple[str, list[Reasoning]]:
    """An id that a client has cut short has lost its reasoning, but is still an id."""
    own, _, packed = call_id.partition(ID_MARK)
    try:
        blocks = objects(expect(_unpack(packed), list, "the id"), "the id") if packed else ()
        return own, [from_block(block, where) for block, where in blocks]
    except ValueError:
        return own, []


def own_id(call_id: str) -> str:
    """Gives the id as the service gave it."""
    return call_id.partition(ID_MARK)[0]


def service_signatures(reasoning: Iterable[Reasoning | None]) -> tuple[str, ...]:
    """Gives what the service itself signed or encrypted, for each piece that has that."""
    fields = (part.opaque for part in reasoning if part)
    found = (f.get("signature") or f.get("redacted") or f.get("encrypted") for f in fields)
    return tuple(each for each in found if each and isinstance(each, str))


def signatures_in(*texts: object) -> tuple[str, ...]:
    """Finds the service's own signatures within those that a client has."""
    given_texts = (text for text in texts if text and isinstance(text, str))
    return service_signatures(unpacked(text) or signed("", text) for text in given_texts)


def signatures_in_id(call_id: str) -> tuple[str, ...]:
    return service_signatures(split_reasoning(call_id)[1])


class CarriedReasoning:
    """Moves reasoning from the ids of hidden calls to that of the next call the client gets."""

    def __init__(self) -> None:
        self._taken: dict[str, list[Reasoning]] = {}
        self._changed: dict[str, str] = {}

    def take(self, call_id: str) -> None:
        self._taken[call_id] = split_reasoning(call_id)[1]

    def onto(self, call_id: str) -> str:
        if earlier := [part for parts in self._taken.values() for part in parts]:
            own, reasoning = split_reasoning(call_id)
            self._changed[call_id], self._taken = with_reasoning(own, earlier + reasoning), {}
        return self._changed.get(call_id, call_id)


def _pack(value: object) -> str:
    return base64.urlsafe_b64encode(compact_json(value).encode()).decode().rstrip("=")


def _unpack(text: str) -> Any:
    try:
        return parse_json(base64.urlsafe_b64decode(text.encode() + b"=="), "packed reasoning")
    except ValueError:
        return None
