"""Reads tool definitions in OpenAI, Converse or MCP form."""

import json
from typing import Any

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.tool import Tool
from toolmask.formats.prompts import CHARS_PER_TOKEN
from toolmask.formats.shapes import expect, objects, optional, plain, quoted

MAX_TOOLS = 10_000


def tool_list(tools: Any) -> list[Any]:
    """The definitions in a list, an MCP `tools/list` response, a `toolConfig` or a request."""
    for wrapper in ("result", "toolConfig", "tools"):
        tools = tools.get(wrapper, tools) if isinstance(tools, dict) else tools
    if isinstance(tools, dict) and "nodes" in tools:  # TaskBench's tool_desc.json
        nodes = objects(tools["nodes"], "nodes")
        tools = [{"name": node.get("id"), "description": node.get("desc")} for node, _ in nodes]
    tools = getattr(tools, "tools", tools)
    if not isinstance(tools, list | tuple):
        raise InputError("tools must be an array of definitions, or an object with a 'tools' array")
    if len(tools) > MAX_TOOLS:
        raise InputError(f"{len(tools):,} tools are over the limit of {MAX_TOOLS:,}")
    return list(tools)


def read_tools(definitions: list[Any]) -> list[Tool]:
    """The entries that can be ranked: not cache points, nor a provider's built-in tools."""
    tools: dict[str, Tool] = {}
    for position, (definition, where) in enumerate(objects(definitions, "tools")):
        if found := _fields(definition, where):
            tool = _read_tool(*found, position, _tokens(definition))
            if tool.name in tools:
                raise InputError(
                    f"duplicate tool name {quoted(tool.name)}, "
                    f"at tools[{tools[tool.name].position}] and {where}"
                )
            tools[tool.name] = tool
    return list(tools.values())


def _fields(definition: Json, where: str) -> tuple[Json, str] | None:
    for wrapper in ("function", "custom", "toolSpec"):
        if wrapper in definition:
            place = f"{where}.{wrapper}"
            return expect(plain(definition[wrapper]), dict, place), place
    built_in = definition.get("type") not in (None, "function", "custom")
    if built_in or "cachePoint" in definition or "systemTool" in definition:
        return None
    return definition, where


def _read_tool(fields: Json, where: str, position: int, tokens: int) -> Tool:
    name = expect(fields.get("name"), str, f"{where}.name")
    if not name.strip():
        raise InputError(f"{where}.name is empty")
    key = next((k for k in ("inputSchema", "input_schema") if k in fields), "parameters")
    schema = optional(fields.get(key), dict, f"{where}.{key}")
    if "json" in schema:
        schema = expect(schema["json"], dict, f"{where}.{key}.json")
    description = optional(fields.get("description"), str, f"{where}.description")
    return Tool(name, description, schema, position, tokens)


def _tokens(definition: Json) -> int:
    text = json.dumps(definition, separators=(",", ":"), ensure_ascii=False, default=str)
    return -(-len(text) // CHARS_PER_TOKEN)
