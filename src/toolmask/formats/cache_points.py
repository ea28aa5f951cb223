"""Places cache points in a Converse request."""

from collections.abc import Iterator
from typing import Any

from toolmask.core.json_data import Json
from toolmask.core.model import CacheDepth
from toolmask.core.profile import ModelProfile

_POINT = {"cachePoint": {"type": "default"}}
_MOST_POINTS = 4


def with_cache_points(body: Json, depth: CacheDepth, profile: ModelProfile) -> Json:
    """A client's own points stay. Ours go only after them, as a longer life must come first."""
    if profile.cache_points == "none":
        return body
    tools, system, messages = _parts(body)
    anywhere = profile.cache_points == "anywhere"
    in_tools, in_system = any(_points(tools)), any(_points(system))
    if any(any(_points(message["content"])) for message in messages):
        return body
    room = _MOST_POINTS - len([*_points(tools), *_points(system)])

    marked = list(messages)
    if depth >= CacheDepth.MESSAGES:
        # The cache looks back only 20 blocks, so the previous request's end is marked as well.
        for index in [i for i, m in enumerate(messages) if m["role"] == "user"][:-3:-1]:
            content = messages[index]["content"]
            if room > 0 and content and (anywhere or not any("toolResult" in b for b in content)):
                marked[index], room = messages[index] | {"content": [*content, _POINT]}, room - 1
    body = body | {"messages": marked}
    if depth >= CacheDepth.SYSTEM and system and room > 0 and not in_system:
        body["system"], room = [*system, _POINT], room - 1
    if (
        depth >= CacheDepth.TOOLS
        and tools
        and room > 0
        and anywhere
        and not (in_tools or in_system)
    ):
        body["toolConfig"] = body["toolConfig"] | {"tools": [*tools, _POINT]}
    return body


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
