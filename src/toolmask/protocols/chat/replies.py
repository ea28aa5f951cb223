"""A chat completion and its chunks, to and from the neutral form."""

import time
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from toolmask.core.json_data import Json, filled, summed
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
    content_of,
    with_content,
)
from toolmask.core.model import Usage
from toolmask.core.shapes import json_object
from toolmask.protocols.chat import requests
from toolmask.protocols.codec import Reader, Writer
from toolmask.protocols.errors import malformed_answer
from toolmask.protocols.signatures import with_reasoning

DONE = Frame("", {}, "[DONE]")
_STOPS: dict[object, Stop] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "filtered",
}
_FINISHES = {
    "calls": "tool_calls",
    "length": "length",
    "context": "length",
    "filtered": "content_filter",
}


def decode(reply: Json) -> Reply:
    choice = reply["choices"][0]
    parts = [_with_id(part) for part in _said(choice["message"])]
    stop = decode_stop(choice.get("finish_reason"), any(isinstance(p, Call) for p in parts))
    return Reply(tuple(parts), stop, decode_usage(reply.get("usage") or {}))


def _said(message: Json) -> list[Said]:
    content = message.get("content") or message.get("refusal")
    known = (
        [p for p in content if p.get("type") in ("text", "thinking")]
        if isinstance(content, list)
        else content
    )
    parts = requests.assistant_parts(
        message, [*requests.content_parts(known, "message")], "message"
    )
    return [part for part in parts if isinstance(part, Said) and part != Text("")]


def _with_id(part: Said) -> Said:
    is_bare = isinstance(part, Call) and not part.id
    return (
        replace(part, id=f"call_{uuid.uuid4().hex}") if is_bare and isinstance(part, Call) else part
    )


def decode_stop(finish: object, has_calls: bool) -> Stop:
    """Some servers finish with "stop" even after a call."""
    return _STOPS.get(finish, "calls" if has_calls else "end")


def decode_usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    return Usage(
        usage.get("prompt_tokens") or 0,
        usage.get("completion_tokens") or 0,
        details.get("cached_tokens") or 0,
        details.get("cache_write_tokens") or 0,
    )


class CallNumbers:
    """Tells which call a fragment belongs to. Some servers give every call the same index."""

    def __init__(self) -> None:
        self._latest: dict[object, tuple[int, object]] = {}
        self._count = 0

    def of(self, fragment: Json) -> int:
        index, call_id = fragment.get("index"), fragment.get("id")
        is_named = call_id and fragment_fields(fragment)[0]
        if index not in self._latest or (is_named and call_id != self._latest[index][1]):
            self._latest[index] = self._count, call_id
            self._count += 1
        return self._latest[index][0]


def fragment_fields(fragment: Json) -> tuple[str, str]:
    """Gives what a fragment has of a call's name, and of its arguments."""
    fields = fragment.get("function") or fragment.get("custom") or {}
    return fields.get("name") or "", requests.argument_text(
        fields.get("arguments", fields.get("input"))
    )


@dataclass(slots=True)
class _Block:
    part: Said
    fragments: list[str] = field(default_factory=list)
    written: int | None = None
    """How many fragments have gone out, once the part has started."""

    @property
    def could_end(self) -> bool:
        if not isinstance(self.part, Call):
            return True
        text = "".join(self.fragments)
        return text.rstrip().endswith("}") and json_object(text) is not None


class ChatReader(Reader):
    """A server may mix the fragments of its calls, so later ones wait."""

    def __init__(self) -> None:
        self._waiting: deque[_Block] = deque()
        self._calls: dict[int, _Block] = {}
        self._numbers = CallNumbers()
        self._finish: object = None
        self._usage: Json = {}

    def events(self, frame: Frame) -> Iterator[Event]:
        choice = (frame.data.get("choices") or [{}])[0]
        self._usage = frame.data.get("usage") or self._usage
        self._finish = choice.get("finish_reason") or self._finish or frame.text == DONE.text
        self._take(choice.get("delta") or {})
        while self._waiting:
            is_over = len(self._waiting) > 1 and self._waiting[0].could_end
            yield from self._write(is_over)
            if not is_over:
                break

    def close(self) -> Iterator[Event]:
        if self._finish:
            while self._waiting:
                yield from self._write(is_over=True)
            yield End(decode_stop(self._finish, bool(self._calls)), decode_usage(self._usage))

    def _take(self, delta: Json) -> None:
        for part in _said(delta | {"tool_calls": None}):
            if not self._waiting or type(self._waiting[-1].part) is not type(part):
                self._waiting.append(_Block(with_content(part, "")))
            elif isinstance(open_part := self._waiting[-1].part, Reasoning) and isinstance(
                part, Reasoning
            ):
                self._waiting[-1].part = replace(
                    open_part, opaque=summed(open_part.opaque, part.opaque)
                )
            self._waiting[-1].fragments.append(content_of(part))
        for fragment in delta.get("tool_calls") or []:
            name, arguments = fragment_fields(fragment)
            if (number := self._numbers.of(fragment)) not in self._calls:
                call = Call(fragment.get("id") or "", name, takes_text=bool(fragment.get("custom")))
                self._calls[number] = _Block(_with_id(call))
                self._waiting += [
                    *map(_Block, requests.call_reasoning(fragment)),
                    self._calls[number],
                ]
            block = self._calls[number]
            if name and isinstance(block.part, Call):
                block.part = replace(block.part, name=name)
            block.fragments.append(arguments)

    def _write(self, is_over: bool) -> Iterator[Event]:
        block = self._waiting[0]
        if block.written is None:
            yield PartStart(block.part)
        if new := "".join(block.fragments[block.written or 0 :]):
            yield Delta(new)
        block.written = len(block.fragments)
        if is_over:
            yield PartEnd(with_content(block.part, "".join(self._waiting.popleft().fragments)))


class ChatWriter(Writer):
    def __init__(self, model: str, body: Json) -> None:
        super().__init__(model, body)
        self._heading = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }
        self._unattached: list[Reasoning] = []
        self._open: Said | None = None
        self._calls = 0

    def reply(self, reply: Reply) -> Json:
        calls = []
        for part in reply.parts:
            if isinstance(part, Call):
                calls.append(
                    self._call(
                        part if part.takes_text or part.arguments else replace(part, arguments="{}")
                    )
                )
            elif isinstance(part, Reasoning):
                self._unattached.append(part)
        text, thoughts = (
            "".join(p.text for p in reply.parts if isinstance(p, kind))
            for kind in (Text, Reasoning)
        )
        message = {"role": "assistant", "content": text if text or not calls else None}
        message |= filled(reasoning_content=thoughts, tool_calls=calls)
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": _finish(reply.stop),
            "logprobs": None,
        }
        return self._heading | {
            "object": "chat.completion",
            "choices": [choice],
            "usage": _usage(reply.usage),
        }

    def frames(self, event: Event) -> Iterator[Frame]:
        if self._open is None:
            self._open = Text("")
            yield self._chunk({"role": "assistant", "content": ""})
        match event:
            case PartStart(part):
                self._open = part
                if isinstance(part, Call):
                    yield self._chunk({"tool_calls": [{"index": self._calls, **self._call(part)}]})
            case Delta(text):
                yield self._delta(text)
            case PartEnd(Reasoning() as reasoning):
                self._unattached.append(reasoning)
            case PartEnd(Call() as call):
                yield from [] if call.takes_text or call.arguments else [self._delta("{}")]
                self._calls += 1
            case End(stop, usage):
                yield self._chunk({}, _finish(stop))
                yield self._chunk({}).changed(choices=[], usage=_usage(usage))

    def _call(self, call: Call) -> Json:
        # OpenAI's own Chat Completions keeps no reasoning either, and refuses a long id.
        carried = [part for part in self._unattached if part.origin != "responses"]
        call_id, self._unattached = with_reasoning(call.id, carried), []
        return requests.encode_call(replace(call, id=call_id))

    def _delta(self, text: str) -> Frame:
        if not isinstance(self._open, Call):
            return self._chunk(
                {"content" if isinstance(self._open, Text) else "reasoning_content": text}
            )
        fields = (
            {"custom": {"input": text}}
            if self._open.takes_text
            else {"function": {"arguments": text}}
        )
        return self._chunk({"tool_calls": [{"index": self._calls, **fields}]})

    def _chunk(self, delta: Json, finish: str | None = None) -> Frame:
        choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": None}
        return Frame("", self._heading | {"object": "chat.completion.chunk", "choices": [choice]})


def _finish(stop: Stop) -> str:
    if stop == "malformed":
        raise malformed_answer()
    return _FINISHES.get(stop, "stop")


def _usage(used: Usage) -> Json:
    written = filled(cache_write_tokens=used.cache_write_tokens or None)
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.input_tokens + used.output_tokens,
        "prompt_tokens_details": {"cached_tokens": used.cache_read_tokens, **written},
    }
