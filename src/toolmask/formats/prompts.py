"""A request's messages as the prompt cache sees them, in either format."""

from dataclasses import dataclass
from typing import Any

from toolmask.core.json_data import Json, compact_json
from toolmask.core.prompt import Prompt
from toolmask.core.tokens import tokens


@dataclass(frozen=True, slots=True)
class Transcript:
    """The same text for the same prompt, wherever the client moves its cache points."""

    system: str
    before: str
    """The messages that the previous request held. Empty if the model has not yet spoken."""
    since: str

    @classmethod
    def of(cls, body: Json) -> "Transcript":
        """`body` has been read as a conversation."""
        messages: list[Json] = body["messages"]
        roles = [message["role"] for message in messages]
        start = next((i for i, r in enumerate(roles) if r not in ("system", "developer")), 0)
        split = max((i for i, role in enumerate(roles) if role == "assistant"), default=start)
        while split > start and roles[split - 1] == "assistant":
            split -= 1
        system = [{"content": body["system"]}] if body.get("system") else []
        return cls(
            *map(_text, (system + messages[:start], messages[start:split], messages[split:]))
        )

    def prompt(self) -> Prompt:
        before = tokens(self.before)
        return Prompt(tokens(self.system), hash(self.system), before + tokens(self.since), before)


def _text(messages: list[Json]) -> str:
    return "".join(compact_json(m | {"content": _content(m.get("content"))}) for m in messages)


def _content(content: Any) -> Any:
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        return content
    blocks = [
        {key: value for key, value in block.items() if key != "cache_control"}
        for block in content
        if "cachePoint" not in block
    ]
    # A client turns a string into a list of parts in order to mark it.
    is_plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
    return blocks[0]["text"] if is_plain else blocks
