"""Cache points on the blocks of a Messages body."""

from typing import Any

from toolmask.core.json_data import Json
from toolmask.core.shapes import expect, objects

THINKING = ("thinking", "redacted_thinking")


def blocks_of(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def marked(content: Any, point: Json | None = None) -> list[Json] | None:
    """Puts a cache point on the last block that can take one."""
    blocks = blocks_of({"content": content})
    for index in reversed(range(len(blocks))):
        block = blocks[index]
        if (
            block.get("type") not in THINKING
            and block.get("text") != ""
            and not block.get("defer_loading")
        ):
            point = block.get("cache_control") or point or {"type": "ephemeral"}
            return [*blocks[:index], block | {"cache_control": point}, *blocks[index + 1 :]]
    return None


def with_block_point(body: Json) -> Json:
    """Moves the request's own `cache_control`, which Bedrock refuses, to its last block."""
    point, messages = body.get("cache_control"), body.get("messages")
    if not (point and isinstance(point, dict) and messages and isinstance(messages, list)):
        return body
    messages = [message for message, _ in objects(messages, "messages")]
    last = messages[end := last_markable(messages)]
    for block in expect(blocks_of(last), list, "the last message's content"):
        expect(block, dict, "each block of the last message")
    if content := marked(last.get("content"), point):
        messages[end] = last | {"content": content}
    return without(body, "cache_control") | {"messages": messages}


def is_reminder(message: Json) -> bool:
    """Tells whether it is a system message that the model sees only until the user's next."""
    return message.get("clear_at") not in (None, "never")


def last_markable(messages: list[Json]) -> int:
    """Gives the place of the last message that can take a cache point."""
    places = reversed(range(len(messages)))
    return next(
        (i for i in places if messages[i].get("content") and not is_reminder(messages[i])), 0
    )


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
