"""Weaves searches and loads into a Converse history."""

from toolmask.core.json_data import Json
from toolmask.protocols.outlines import Kind
from toolmask.protocols.weaver import Weaver

_KINDS: dict[str, Kind] = {"text": "text", "toolUse": "call", "reasoningContent": "reasoning"}


class ConverseWeaver(Weaver):
    def kind(self, block: Json) -> Kind:
        return _KINDS.get(next(iter(block)), "other")

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def call_id(self, block: Json) -> str:
        return str(block["toolUse"]["toolUseId"])
