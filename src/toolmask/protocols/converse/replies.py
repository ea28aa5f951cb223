"""A Converse response and its events, to and from the neutral form."""

import time
from collections.abc import Iterator
from dataclasses import replace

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
)
from toolmask.core.model import Usage
from toolmask.core.shapes import json_object
from toolmask.protocols.blocks import BlockReader
from toolmask.protocols.codec import Writer
from toolmask.protocols.converse import requests
from toolmask.protocols.signatures import as_block

_REASONS: dict[Stop, str] = {
    "end": "end_turn",
    "calls": "tool_use",
    "length": "max_tokens",
    "context": "model_context_window_exceeded",
    "filtered": "content_filtered",
    "malformed": "malformed_tool_use",
}
STOPS: dict[object, Stop] = {reason: stop for stop, reason in _REASONS.items()}
STOPS |= {"guardrail_intervened": "filtered", "malformed_model_output": "malformed"}
_SAID = ("text", "reasoningContent", "citationsContent", "toolUse")


def decode(reply: Json) -> Reply:
    """What the service's own tools did is left out: the text tells what came of it."""
    blocks = [b for b in reply["output"]["message"]["content"] if _is_said(b)]
    parts = tuple(part for part in requests.parts(blocks, "content") if isinstance(part, Said))
    return Reply(
        parts, STOPS.get(reply.get("stopReason"), "end"), decode_usage(reply.get("usage") or {})
    )


def _is_said(block: Json) -> bool:
    return (
        next(iter(block), "") in _SAID and block.get("toolUse", {}).get("type") != "server_tool_use"
    )


def decode_usage(usage: Json) -> Usage:
    # Converse leaves cached tokens out of its input count.
    read, written = (usage.get(f"cache{kind}InputTokens") or 0 for kind in ("Read", "Write"))
    prompt = (usage.get("inputTokens") or 0) + read + written
    return Usage(prompt, usage.get("outputTokens") or 0, read, written)


class ConverseReader(BlockReader):
    def events(self, frame: Frame) -> Iterator[Event]:
        index = frame.data.get("contentBlockIndex")
        match frame.name, frame.data.get("start") or frame.data.get("delta"):
            case "contentBlockStart", {"toolUse": use} if _is_said({"toolUse": use}):
                yield from self.add(index, Call(use["toolUseId"], use["name"]))
            case "contentBlockDelta", {"toolUse": use}:
                yield from self.add_arguments(index, use.get("input", ""))
            case "contentBlockDelta", {"text": text}:
                yield from self.add(index, Text(""), text)
            case "contentBlockDelta", {"reasoningContent": fields}:
                opaque = filled(
                    signature=fields.get("signature"), redacted=fields.get("redactedContent")
                )
                yield from self.add(index, Reasoning("claude", "", opaque), fields.get("text", ""))
            case "contentBlockStop", _:
                yield from self.end_block()
            case "messageStop", _:
                self.stop = STOPS.get(frame.data.get("stopReason"), "end")
            case "metadata", _:
                self.usage = decode_usage(frame.data.get("usage") or {})


class ConverseWriter(Writer):
    def __init__(self, model: str, body: Json) -> None:
        super().__init__(model, body)
        self._started = time.perf_counter()
        self._open: Said | None = None
        self._index, self._is_malformed = 0, False

    def reply(self, reply: Reply) -> Json:
        self._is_malformed = any(map(is_malformed, reply.parts))
        parts = [p for p in reply.parts if not (self._is_malformed and isinstance(p, Call))]
        message = {"role": "assistant", "content": [*map(requests.said_block, parts)]}
        return {
            "output": {"message": message},
            **self._stop(reply.stop),
            **self._metadata(reply.usage),
        }

    def frames(self, event: Event) -> Iterator[Frame]:
        if self._open is None:
            self._open = Text("")
            yield Frame("messageStart", {"role": "assistant"})
        match event:
            case PartStart(part):
                self._open = part
                if isinstance(part, Call):
                    yield self._frame(
                        "Start", start={"toolUse": {"toolUseId": part.id, "name": part.name}}
                    )
            case Delta(text):
                yield self._delta(text)
            case PartEnd(part):
                yield from self._end(part)
            case End(stop, usage):
                yield Frame("messageStop", self._stop(stop))
                yield Frame("metadata", self._metadata(usage))

    def _delta(self, text: str) -> Frame:
        if isinstance(self._open, Call):
            return self._frame("Delta", delta={"toolUse": {"input": text}})
        delta: Json = {"text": text}
        return self._frame(
            "Delta", delta=delta if isinstance(self._open, Text) else {"reasoningContent": delta}
        )

    def _end(self, part: Said) -> Iterator[Frame]:
        self._is_malformed |= is_malformed(part)
        if isinstance(part, Call) and not part.arguments.strip():
            yield self._delta("{}")
        if isinstance(part, Reasoning):
            block = as_block(replace(part, text=""))
            if seal := filled(**block.get("reasoningText", block)):
                # Clients build a block from its text, even where that is empty.
                yield from [] if part.text or "redactedContent" in seal else [self._delta("")]
                yield self._frame("Delta", delta={"reasoningContent": seal})
        yield self._frame("Stop")
        self._index += 1

    def _frame(self, kind: str, **fields: Json) -> Frame:
        return Frame(f"contentBlock{kind}", {"contentBlockIndex": self._index, **fields})

    def _stop(self, stop: Stop) -> Json:
        return {
            "stopReason": _REASONS["malformed" if self._is_malformed and stop == "calls" else stop]
        }

    def _metadata(self, used: Usage) -> Json:
        usage = {
            "inputTokens": used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
            "cacheReadInputTokens": used.cache_read_tokens,
            **filled(cacheWriteInputTokens=used.cache_write_tokens or None),
            "outputTokens": used.output_tokens,
            "totalTokens": used.input_tokens + used.output_tokens,
        }
        latency = round((time.perf_counter() - self._started) * 1000)
        return {"usage": usage, "metrics": {"latencyMs": latency}}


def is_malformed(part: Said) -> bool:
    return isinstance(part, Call) and json_object(part.arguments) is None
