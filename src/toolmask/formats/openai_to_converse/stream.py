"""ConverseStream events as chat completion chunks."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from toolmask.core.json_data import Json
from toolmask.formats.call_ids import with_reasoning
from toolmask.formats.openai_to_converse.aliases import Originals
from toolmask.formats.openai_to_converse.reply import arguments, finish_reason, heading, usage


@dataclass(slots=True)
class _Call:
    index: int
    original_keys: dict[str, str]
    """If there are any, the arguments must be whole before they can go out."""
    text: str = ""


class Chunks:
    def __init__(self, request: Json) -> None:
        """`request` is the OpenAI request that was translated."""
        self._heading = heading("chat.completion.chunk", request)
        self._originals = Originals(request)
        self._one_call = request.get("parallel_tool_calls") is False
        self._calls: dict[int, _Call] = {}
        self._unattached: dict[int, Json] = {}

    def translate(self, event: Json) -> Iterator[Json]:
        match event:
            case {"messageStart": _}:
                yield self._chunk({"role": "assistant", "content": ""})
            case {"contentBlockStart": {"contentBlockIndex": block, "start": {"toolUse": use}}}:
                yield from self._start_call(block, use)
            case {"contentBlockDelta": {"contentBlockIndex": block, "delta": delta}}:
                yield from self._delta(block, delta)
            case {"contentBlockStop": {"contentBlockIndex": block}} if block in self._calls:
                yield from self._end_call(self._calls[block])
            case {"messageStop": {"stopReason": stop}}:
                yield self._chunk({}, finish_reason(stop))
            case {"metadata": {"usage": used}}:
                yield self._heading | {"choices": [], "usage": usage(used)}

    def _start_call(self, block: int, use: Json) -> Iterator[Json]:
        if self._one_call and self._calls:
            return
        call = self._calls[block] = _Call(len(self._calls), self._originals.keys(use["name"]))
        call_id = with_reasoning(use["toolUseId"], [*self._unattached.values()])
        self._unattached.clear()
        function = {"name": self._originals.name(use["name"]), "arguments": ""}
        fields = {"index": call.index, "id": call_id, "type": "function", "function": function}
        yield self._chunk({"tool_calls": [fields]})

    def _delta(self, block: int, delta: Json) -> Iterator[Json]:
        if delta.get("text"):
            yield self._chunk({"content": delta["text"]})
        elif reasoning := delta.get("reasoningContent"):
            self._keep_reasoning(block, reasoning)
            if reasoning.get("text"):
                yield self._chunk({"reasoning_content": reasoning["text"]})
        elif "toolUse" in delta and (call := self._calls.get(block)):
            call.text += (fragment := delta["toolUse"]["input"])
            if fragment and not call.original_keys:
                yield self._arguments(call, fragment)

    def _keep_reasoning(self, block: int, delta: Json) -> None:
        if "redactedContent" in delta:
            self._unattached[block] = delta
            return
        kept = self._unattached.setdefault(block, {"reasoningText": {"text": ""}})["reasoningText"]
        for name, fragment in delta.items():
            kept[name] = kept.get(name, "") + fragment

    def _end_call(self, call: _Call) -> Iterator[Json]:
        if not call.text.strip():
            yield self._arguments(call, "{}")
        elif call.original_keys:
            with suppress(ValueError):  # Cut off by the token limit, as the finish will say.
                call.text = arguments(json.loads(call.text), call.original_keys)
            yield self._arguments(call, call.text)

    def _arguments(self, call: _Call, text: str) -> Json:
        return self._chunk({"tool_calls": [{"index": call.index, "function": {"arguments": text}}]})

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish, "logprobs": None}
        return self._heading | {"choices": [choice]}
