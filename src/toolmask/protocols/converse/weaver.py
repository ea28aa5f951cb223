"""Weaves searches and loads into a Converse history."""

from typing import Any

from toolmask.core.json_data import Json
from toolmask.protocols.outlines import Kind
from toolmask.protocols.weaver import Weaver

_KINDS: dict[str, Kind] = {"text": "text", "toolUse": "call", "reasoningContent": "reasoning"}


class ConverseWeaver(Weaver):
    def kind(self, block: Json) -> Kind:
        return _KINDS.get(next(iter(block)), "other")

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def continued(self, content: Any, note: str) -> Any:
        if not (isinstance(content, list) and content):
            return super().continued(content, note)
        *earlier, last = content
        if "cachePoint" in last:
            return [*self.continued(earlier, note), last]
        if result := last.get("toolResult"):
            inner = super().continued(result.get("content") or [], note)
            return [*earlier, {"toolResult": result | {"content": inner}}]
        return super().continued(content, note)

    def said(self, reply: Json) -> list[Json]:
        return list(reply["output"]["message"]["content"])

    def call_id(self, block: Json) -> str:
        return str(block["toolUse"]["toolUseId"])
