"""A request's messages as the prompt cache sees them, in any protocol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from toolmask.core.json_data import Json, compact_json
from toolmask.core.prompt import Prompt
from toolmask.core.tokens import tokens

_MARKS = ("cache_control", "prompt_cache_breakpoint")


@dataclass(frozen=True, slots=True)
class Transcript:
    """The same text for the same prompt, wherever the client moves its cache points.

    Stored steps are found by a hash of it, so it must stay the same from release to release.
    """

    system: str = ""
    before: str = ""
    """The messages that the previous request held. Empty if the model has not yet spoken."""
    since: str = ""
    length: int = 0
    """In messages."""

    @classmethod
    def of(cls, system: object, messages: list[Json], roles: Sequence[str] = ()) -> "Transcript":
        roles = roles or [message["role"] for message in messages]
        start = next((i for i, r in enumerate(roles) if r not in ("system", "developer")), 0)
        split = max((i for i, role in enumerate(roles) if role == "assistant"), default=start)
        while split > start and roles[split - 1] == "assistant":
            split -= 1
        instructions = ([{"content": system}] if system else []) + messages[:start]
        texts = map(_text, (instructions, messages[start:split], messages[split:]))
        return cls(next(texts), next(texts), next(texts), len(messages))

    def prompt(self) -> Prompt:
        before = tokens(self.before)
        return Prompt(tokens(self.system), hash(self.system), before + tokens(self.since), before)


def _text(messages: list[Json]) -> str:
    plain = (_unmarked(m) | {"content": _content(m.get("content"))} for m in messages)
    return "".join(map(compact_json, plain))


def _unmarked(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if key not in _MARKS}


def _content(content: Any) -> Any:
    if not isinstance(content, list) or not all(isinstance(block, dict) for block in content):
        return content
    blocks = [_unmarked(block) for block in content if "cachePoint" not in block]
    # A client turns a string into a list of parts in order to mark it.
    is_plain = len(blocks) == 1 and blocks[0].keys() == {"type", "text"}
    return blocks[0]["text"] if is_plain else blocks
