"""Places cache points in a Converse request."""

from collections.abc import Iterator
from typing import Any

from toolmask.core.json_data import Json
from toolmask.core.model import CacheDepth
from toolmask.core.profile import ModelProfile

_POINT = {"cachePoint": {"type": "default"}}
_MOST_POINTS = 4


def with_cache_points(body: Json, depth: CacheDepth, profile: ModelProfile) -> Json:
    """A part of the prompt in which the client has a point of its own stays as it is."""
    if profile.cache_points == "none":
        return body
    tools, system, messages = _parts(body)
    in_tools, in_system = len([*_points(tools)]), len([*_points(system)])
    in_messages = sum(1 for message in messages for _ in _points(message["content"]))
    room, anywhere = (
        _MOST_POINTS - in_tools - in_system - in_messages,
        profile.cache_points == "anywhere",
    )

    body = body | {"messages": list(messages)}
    if depth >= CacheDepth.MESSAGES and not in_messages:
        # The cache looks back only 20 blocks, so the previous request's end is marked as well.
        for index in [i for i, m in enumerate(messages) if m["role"] == "user"][:-3:-1]:
            if room > 0 and (content := _marked(messages[index]["content"], anywhere)):
                body["messages"][index], room = messages[index] | {"content": content}, room - 1
    if caches_for_an_hour(body):  # No point with a shorter life may come before that one.
        return body
    wants_system = depth >= CacheDepth.SYSTEM and not in_system
    if wants_system and room > 0 and (instructions := _marked(system, anywhere)):
        body["system"], room = instructions, room - 1
    if depth >= CacheDepth.TOOLS and not in_tools and room > 0 and tools and anywhere:
        body["toolConfig"] = body["toolConfig"] | {"tools": [*tools, _POINT]}
    return body


def _marked(blocks: list[Json], anywhere: bool) -> list[Json] | None:
    """After the last block that can take a point. Bedrock refuses one after a document."""
    if not anywhere and any("toolResult" in block for block in blocks):
        return None
    kinds = {"text", "image", "toolResult"} if anywhere else {"text"}
    end = max((i + 1 for i, block in enumerate(blocks) if kinds & block.keys()), default=0)
    return [*blocks[:end], _POINT, *blocks[end:]] if end else None


def caches_for_an_hour(body: Json) -> bool:
    tools, system, messages = _parts(body)
    groups = [tools, system, *(message["content"] for message in messages)]
    points = [point["cachePoint"] for group in groups for point in _points(group)]
    return any(isinstance(point, dict) and point.get("ttl") == "1h" for point in points)


def _parts(body: Json) -> tuple[list[Json], list[Json], list[Json]]:
    tools = (body.get("toolConfig") or {}).get("tools") or []
    return tools, body.get("system") or [], body["messages"]


def _points(entries: list[Any]) -> Iterator[Json]:
    return (entry for entry in entries if "cachePoint" in entry)
