"""Chat completion chunks as ConverseStream events."""

from collections.abc import Iterator
from dataclasses import dataclass

from toolmask.core.json_data import Json
from toolmask.formats.converse_to_openai.reply import (
    call_id,
    parsed_arguments,
    reasoning,
    stop_reason,
    usage_counts,
)
from toolmask.formats.streams.openai import CallNumbers


@dataclass(slots=True)
class _Block:
    """A block of reasoning or text, or a call."""

    key: str | int
    text: str = ""
    written: int = 0
    signature: str = ""
    name: str = ""
    use_id: str = ""
    is_open: bool = False

    @property
    def is_call(self) -> bool:
        return isinstance(self.key, int)

    @property
    def could_end(self) -> bool:
        is_closed = self.text.rstrip().endswith("}")
        return not self.is_call or (is_closed and parsed_arguments(self.text) is not None)


class Events:
    """Converse sends one block at a time. A server may mix its calls, so later ones wait."""

    def __init__(self) -> None:
        self._waiting: list[_Block] = []
        self._calls: dict[int, _Block] = {}
        self._numbers = CallNumbers()
        self._index = -1
        self._finish: str | None = None
        self._usage: Json = {}

    def translate(self, chunk: Json) -> Iterator[Json]:
        if self._index < 0:
            self._index = 0
            yield {"messageStart": {"role": "assistant"}}
        self._usage = chunk.get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        self._finish = choice.get("finish_reason") or self._finish
        self._take(choice.get("delta") or {})
        while self._waiting:
            is_over = len(self._waiting) > 1 and self._waiting[0].could_end
            yield from self._write(self._waiting[0], is_over)
            if not is_over:
                break

    def close(self, latency_ms: int) -> Iterator[Json]:
        """Nothing if the stream was cut, which must not look like a finish."""
        if self._finish is None:
            return
        while self._waiting:
            yield from self._write(self._waiting[0], is_over=True)
        formed = [parsed_arguments(call.text) is not None for call in self._calls.values()]
        yield {"messageStop": {"stopReason": stop_reason(self._finish, formed)}}
        metrics = {"latencyMs": latency_ms}
        yield {"metadata": {"usage": usage_counts(self._usage), "metrics": metrics}}

    def _take(self, delta: Json) -> None:
        if thoughts := reasoning(delta):
            block = self._latest("reasoning")
            block.text, block.signature = block.text + thoughts["text"], thoughts["signature"]
        if text := delta.get("content") or delta.get("refusal"):
            self._latest("text").text += text
        for fragment in delta.get("tool_calls") or []:
            if (number := self._numbers.of(fragment)) not in self._calls:
                self._calls[number] = _Block(number, use_id=call_id(fragment))
                self._waiting.append(self._calls[number])
            call, function = self._calls[number], fragment.get("function") or {}
            call.name = function.get("name") or call.name
            call.text += function.get("arguments") or ""

    def _latest(self, key: str) -> _Block:
        if not self._waiting or self._waiting[-1].key != key:
            self._waiting.append(_Block(key))
        return self._waiting[-1]

    def _write(self, block: _Block, is_over: bool) -> Iterator[Json]:
        if block.is_call and not block.is_open:
            block.is_open = True
            use = {"toolUseId": block.use_id, "name": block.name}
            yield self._event("contentBlockStart", start={"toolUse": use})
        if block.is_call and is_over and not block.text.strip():
            block.text += "{}"
        if new := block.text[block.written :]:
            block.written = len(block.text)
            forms: dict[str | int, Json] = {
                "text": {"text": new},
                "reasoning": {"reasoningContent": {"text": new}},
            }
            yield self._event(
                "contentBlockDelta", delta=forms.get(block.key, {"toolUse": {"input": new}})
            )
        if is_over:
            if block.signature:
                signature = {"reasoningContent": {"signature": block.signature}}
                yield self._event("contentBlockDelta", delta=signature)
            yield self._event("contentBlockStop")
            self._index += 1
            del self._waiting[0]

    def _event(self, kind: str, **fields: Json) -> Json:
        return {kind: {"contentBlockIndex": self._index, **fields}}
