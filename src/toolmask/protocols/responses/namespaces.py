"""A namespace's tools, each under a name that includes it, so that each can be hidden."""

from collections.abc import Iterator
from typing import Any

from toolmask.core.json_data import Json
from toolmask.core.shapes import objects, typed
from toolmask.protocols.aliases import qualified

_MEMBER_OF = "in_namespace"


def flattened(tools: list[Any]) -> list[Any]:
    if not any(isinstance(tool, dict) and tool.get("type") == "namespace" for tool in tools):
        return tools
    return [member for tool, where in objects(tools, "tools") for member in _members(tool, where)]


def is_member(tool: Json) -> bool:
    return _MEMBER_OF in tool


def namespace_of(body: Json, name: str) -> str:
    members = (tool for tool in flattened(body["tools"]) if is_member(tool))
    return next((str(tool[_MEMBER_OF]) for tool in members if tool["name"] == name), "")


def _members(tool: Json, where: str) -> Iterator[Json]:
    if tool.get("type") != "namespace":
        yield tool
        return
    namespace = typed(tool, "name", str, where)
    for member, place in objects(tool.get("tools"), f"{where}.tools"):
        yield member | {
            "name": qualified(namespace, typed(member, "name", str, place)),
            _MEMBER_OF: namespace,
        }


def grouped(tools: list[Json], body: Json) -> list[Json]:
    """Puts the members of each of the request's namespaces back in it."""
    headings = {tool["name"]: tool for tool in body["tools"] if tool.get("type") == "namespace"}
    listed: list[Json] = []
    members: dict[str, list[Json]] = {}
    for tool in tools:
        if not is_member(tool) or (namespace := tool[_MEMBER_OF]) not in headings:
            listed.append(tool)
            continue
        if namespace not in members:
            listed.append(headings[namespace] | {"tools": members.setdefault(namespace, [])})
        own = {key: value for key, value in tool.items() if key != _MEMBER_OF}
        members[namespace].append(
            own | {"name": tool["name"].removeprefix(qualified(namespace, ""))}
        )
    return listed
