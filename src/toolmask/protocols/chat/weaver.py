"""Weaves searches and loads into a Chat Completions history."""

from toolmask.core.json_data import Json, filled
from toolmask.protocols.outlines import Kind
from toolmask.protocols.weaver import Weaver


class ChatWeaver(Weaver):
    """A message has no blocks, so its text, each call and its other fields stand for them."""

    def blocks(self, entry: Json) -> list[Json]:
        own = {k: v for k, v in entry.items() if v and k not in ("role", "content", "tool_calls")}
        calls = [{"type": "call", "call": call} for call in entry.get("tool_calls") or ()]
        return [*[{"type": "reasoning", "fields": own}] * bool(own), *super().blocks(entry), *calls]

    def answer(self, blocks: list[Json]) -> list[Json]:
        text = "".join(self.text(block) for block in blocks if self.kind(block) == "text")
        fields = {
            name: value for block in blocks for name, value in block.get("fields", {}).items()
        }
        calls = filled(tool_calls=[block["call"] for block in blocks if "call" in block])
        return [{"role": "assistant", "content": text or None, **fields, **calls}]

    def with_results(self, results: list[Json], asked: list[Json]) -> list[Json]:
        return [*results, *asked]

    def kind(self, block: Json) -> Kind:
        return block["type"] if block["type"] in ("call", "reasoning", "text") else "other"

    def call_id(self, block: Json) -> str:
        return str(block["call"]["id"])
