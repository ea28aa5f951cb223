"""A message and its events, to and from the neutral form."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator

from toolmask.core.json_data import Json, filled
from toolmask.core.messages import (
    Call,
    Delta,
    End,
    Event,
    Frame,
    PartEnd,
    PartStart,
    Reasoning,
    Reply,
    Said,
    Stop,
    Text,
    with_content,
)
from toolmask.core.model import Usage
from toolmask.core.shapes import json_object
from toolmask.protocols.blocks import BlockReader
from toolmask.protocols.codec import Writer, typed_frame
from toolmask.protocols.errors import malformed_answer
from toolmask.protocols.messages.requests import said, said_block

_REASONS: dict[Stop, str] = {
    "end": "end_turn",
    "calls": "tool_use",
    "length": "max_tokens",
    "context": "model_context_window_exceeded",
    "filtered": "refusal",
}
STOPS: dict[object, Stop] = {reason: stop for stop, reason in _REASONS.items()}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}


def decode(reply: Json) -> Reply:
    """What the service's own tools did is left out: the text tells what came of it."""
    parts = tuple(filter(None, map(said, reply["content"])))
    return Reply(
        parts, STOPS.get(reply.get("stop_reason"), "end"), decode_usage(reply.get("usage") or {})
    )


def decode_usage(usage: Json) -> Usage:
    # Cached tokens are left out of the input count.
    read, written = (usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    prompt = (usage.get("input_tokens") or 0) + read + written
    return Usage(prompt, usage.get("output_tokens") or 0, read, written)


def usage_in(event: Json) -> Json:
    """Each count replaces that of an earlier event."""
    counts = (event.get("message") or event).get("usage") or {}
    return {name: count for name, count in counts.items() if count is not None}


def assembled_message(events: Iterable[Json]) -> Json:
    """Puts a message together with every block, known or not. Other events give nothing."""
    message: Json = {}
    blocks: dict[int, Json] = {}
    fragments: dict[tuple[int, str], list[str]] = defaultdict(list)
    for event in events:
        match event.get("type"), dict(event.get("delta") or {}):
            case "message_start", _:
                message = dict(event["message"])
            case "message_delta", delta:
                message |= delta | {"usage": (message.get("usage") or {}) | usage_in(event)}
            case "content_block_start", _:
                blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta", {"citation": citation}:
                block = blocks[event["index"]]
                block["citations"] = [*(block.get("citations") or []), citation]
            case "content_block_delta", delta:
                for name, text in delta.items():
                    if name != "type" and isinstance(text, str):
                        fragments[event["index"], name].append(text)
    for (index, name), texts in fragments.items():
        if name == "partial_json":
            blocks[index]["input"] = json_object("".join(texts)) or {}
        else:
            blocks[index][name] = (blocks[index].get(name) or "") + "".join(texts)
    return message and message | {"content": [*blocks.values()]}


class MessagesReader(BlockReader):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Json = {}

    def events(self, frame: Frame) -> Iterator[Event]:
        index, delta = frame.data.get("index"), frame.data.get("delta") or {}
        match frame.data.get("type"), delta.get("type"):
            case "content_block_start", _:
                yield from self._start(index, frame.data["content_block"])
            case "content_block_delta", "text_delta":
                yield from self.add(index, Text(""), delta["text"])
            case "content_block_delta", "input_json_delta":
                yield from self.add_arguments(index, delta["partial_json"])
            case "content_block_delta", "thinking_delta" | "signature_delta":
                part = Reasoning("claude", "", filled(signature=delta.get("signature")))
                yield from self.add(index, part, delta.get("thinking", ""))
            case "content_block_stop", _:
                yield from self.end_block()
            case "message_start" | "message_delta", _:
                self._counts |= usage_in(frame.data)
                self.usage = decode_usage(self._counts)
                self.stop = STOPS.get(delta.get("stop_reason"), "end") if delta else None

    def _start(self, index: object, block: Json) -> Iterator[Event]:
        if isinstance(part := said(block), Call):
            yield from self.add(
                index, with_content(part, ""), part.arguments if block.get("input") else ""
            )
        elif part:
            yield from self.add(index, with_content(part, ""), part.text)


class MessagesWriter(Writer):
    def __init__(self, model: str, body: Json) -> None:
        super().__init__(model, body)
        self._heading = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": model,
        }
        self._open: Said | None = None
        self._index = 0

    def reply(self, reply: Reply) -> Json:
        if reply.stop == "calls" and any(
            json_object(call.arguments) is None for call in reply.calls
        ):
            raise malformed_answer()
        content = [*map(said_block, reply.parts)]
        return self._heading | {
            "content": content,
            **_stop(reply.stop),
            "usage": _usage(reply.usage),
        }

    def frames(self, event: Event) -> Iterator[Frame]:
        if self._open is None:
            self._open = Text("")
            empty: Json = {
                "content": [],
                "stop_reason": None,
                "stop_sequence": None,
                "usage": _usage(Usage()),
            }
            yield typed_frame("message_start", message=self._heading | empty)
        match event:
            case PartStart(part):
                self._open, block = part, said_block(part)
                yield self._frame(
                    "start",
                    content_block=block | ({"signature": ""} if "signature" in block else {}),
                )
            case Delta(text):
                kinds = {Text: "text_delta", Reasoning: "thinking_delta", Call: "input_json_delta"}
                kind = kinds[type(self._open)]
                yield self._frame("delta", delta={"type": kind, _DELTA_FIELDS[kind]: text})
            case PartEnd(part):
                if isinstance(part, Reasoning) and (signature := said_block(part).get("signature")):
                    yield self._frame(
                        "delta", delta={"type": "signature_delta", "signature": signature}
                    )
                yield self._frame("stop")
                self._index += 1
            case End(stop, usage):
                yield typed_frame("message_delta", delta=_stop(stop), usage=_usage(usage))
                yield typed_frame("message_stop")

    def _frame(self, kind: str, **fields: Json) -> Frame:
        return typed_frame(f"content_block_{kind}", index=self._index, **fields)


def _stop(stop: Stop) -> Json:
    if stop == "malformed":
        raise malformed_answer()
    return {"stop_reason": _REASONS[stop], "stop_sequence": None}


def _usage(used: Usage) -> Json:
    return {
        "input_tokens": used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
        "cache_creation_input_tokens": used.cache_write_tokens,
        "cache_read_input_tokens": used.cache_read_tokens,
        "output_tokens": used.output_tokens,
    }
