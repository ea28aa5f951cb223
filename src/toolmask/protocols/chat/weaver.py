"""Weaves searches and loads into a Chat Completions history."""

from collections.abc import Iterable, Sequence
from typing import Any

from toolmask.core.json_data import Json, filled
from toolmask.core.layout import Block, Round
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

    def parted(
        self, said: Iterable[Json], results: Iterable[str], hides_text: bool, is_cut: bool = False
    ) -> tuple[tuple[Block, ...], list[Json]]:
        """A client has one reasoning for all rounds, or none, so that of a search is kept here."""
        said, results = [*said], [*results]
        is_search = bool(results) and all(results) and not is_cut
        thoughts = [block for block in said if is_search and self.kind(block) == "reasoning"]
        rest = [block for block in said if block not in thoughts]
        outline, held = super().parted(rest, results, hides_text, is_cut)
        return (*(Block("reasoning", hidden=block) for block in thoughts), *outline), held

    def rejoined(
        self, blocks: Iterable[Json], rounds: Sequence[Round], is_open: bool
    ) -> list[tuple[Round, list[Json]]]:
        kept = (block.hidden or {} for each in rounds for block in each.blocks)
        for earlier in (block["fields"] for block in kept if "fields" in block):
            blocks = [_after(block, earlier) if "fields" in block else block for block in blocks]
        return super().rejoined(blocks, rounds, is_open)

    def with_results(self, results: list[Json], asked: list[Json]) -> list[Json]:
        return [*results, *asked]

    def kind(self, block: Json) -> Kind:
        return block["type"] if block["type"] in ("call", "reasoning", "text") else "other"

    def call_id(self, block: Json) -> str:
        return str(block["call"]["id"])


def _after(reasoning: Json, earlier: Json) -> Json:
    """Takes an earlier round's reasoning off the start of the client's copy."""

    def rest(value: Any, start: Any) -> Any:
        is_alike = isinstance(value, str | list) and type(value) is type(start)
        return value[len(start) :] if is_alike and value[: len(start)] == start else value

    fields = {name: rest(value, earlier.get(name)) for name, value in reasoning["fields"].items()}
    return reasoning | {"fields": filled(**fields)}
