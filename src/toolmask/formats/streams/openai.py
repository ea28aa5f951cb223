"""Chat Completions chunks, as server-sent events."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json, compact_json
from toolmask.formats.openai import REASONING_FIELDS, error_body
from toolmask.formats.streams.pieces import Kind, Piece

_REASONING_FIELDS = (*REASONING_FIELDS, "reasoning_details")


class CallNumbers:
    """Tells which call a fragment belongs to. Some servers give every call the same index."""

    def __init__(self) -> None:
        self._latest: dict[object, tuple[int, object]] = {}
        self._count = 0

    def of(self, fragment: Json) -> int:
        index, call_id = fragment.get("index"), fragment.get("id")
        is_named = call_id and (fragment.get("function") or {}).get("name")
        if index not in self._latest or (is_named and call_id != self._latest[index][1]):
            self._latest[index] = self._count, call_id
            self._count += 1
        return self._latest[index][0]


class OpenAIStream:
    media_type = "text/event-stream"
    ping = b": waiting\n\n"
    end = b"data: [DONE]\n\n"

    def __init__(self, request: Json) -> None:
        options = request.get("stream_options")
        self._wants_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        self._calls: dict[int, CallNumbers] = {}
        self._indexes: dict[Hashable, int] = {}
        self._id: object = None

    def pieces(self, event: Json, attempt: int) -> Iterator[Piece]:
        choices, usage = event.get("choices") or [], event.get("usage")
        if not choices:
            yield Piece("usage" if usage else "opening", event, usage=usage)
            return
        choice = choices[0]
        if len(choices) > 1 or choice.get("index"):  # Requests with `n` are never repeated.
            is_last = any(other.get("finish_reason") for other in choices)
            yield Piece("stop" if is_last else "other", event, usage=usage if is_last else None)
            return
        delta, finish = choice.get("delta") or {}, choice.get("finish_reason")
        parts = [*self._parts(delta, attempt)]
        if finish:
            parts.append(Piece("stop", {}, usage=usage))
        if len(parts) <= 1:
            kind: Kind = "opening" if {k for k in delta if delta[k]} <= {"role"} else "other"
            yield replace(parts[0], event=event) if parts else Piece(kind, event)
            return
        taken = ("content", "tool_calls", *_REASONING_FIELDS)
        rest = {name: value for name, value in delta.items() if name not in taken}
        for part in parts:
            own = choice | {"delta": rest | part.event, "finish_reason": None}
            chunk = {name: value for name, value in event.items() if name != "usage"}
            if part.kind == "stop":
                own["finish_reason"], chunk = finish, event
            if part.kind != "text":
                own.pop("logprobs", None)
            yield replace(part, event=chunk | {"choices": [own]})
            rest = {}

    def _parts(self, delta: Json, attempt: int) -> Iterator[Piece]:
        """Their events are bare deltas."""
        if reasoning := {name: delta[name] for name in _REASONING_FIELDS if delta.get(name)}:
            yield Piece("reasoning", reasoning)
        if content := delta.get("content"):
            is_text = isinstance(content, str)
            kind: Kind = "text" if is_text else "other"
            yield Piece(kind, {"content": content}, text=content if is_text else "")
        for fragment in delta.get("tool_calls") or []:
            number = self._calls.setdefault(attempt, CallNumbers()).of(fragment)
            fields = fragment.get("function") or fragment.get("custom") or {}
            text, name = fields.get("arguments") or "", fields.get("name") or ""
            yield Piece("call", {"tool_calls": [fragment]}, (attempt, number), text, name)

    def with_text(self, piece: Piece, text: str) -> Piece:
        return replace(piece, event=_with_delta(piece.event, {"content": text}), text=text)

    def with_usage(self, piece: Piece, usage: Json) -> Piece:
        return replace(piece, event=piece.event | {"usage": usage})

    def encode(self, piece: Piece) -> bytes:
        event = piece.event
        if piece.kind == "usage" and not self._wants_usage:
            return b""  # A chunk with no choices trips a client that did not ask for it.
        if piece.kind == "call":
            (fragment,) = event["choices"][0]["delta"]["tool_calls"]
            index = self._indexes.setdefault(piece.block, len(self._indexes))
            event = _with_delta(event, {"tool_calls": [fragment | {"index": index}]})
        self._id = self._id or event.get("id")
        return _data(event | {"id": self._id} if self._id else event)

    def encode_error(self, error: RequestError) -> bytes:
        return _data(error_body(error))


def _with_delta(chunk: Json, fields: Json) -> Json:
    choice = chunk["choices"][0]
    return chunk | {"choices": [choice | {"delta": choice["delta"] | fields}]}


def _data(event: Json) -> bytes:
    return f"data: {compact_json(event)}\n\n".encode()
