"""Messages as frameworks and data sets write them, turned into a form that `reading` takes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.shapes import expect, given, objects, parse_json, quoted

_ROLES = {"human": "user", "ai": "assistant", "gpt": "assistant", "model": "assistant"}
_ROLES |= {"observation": "tool", "function_response": "tool", "tool_response": "tool"}
_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>|<functioncall>(.*)", re.DOTALL)
_TAGGED_TOOLS = re.compile(r"<tools>\s*([\[{].*?)</tools>", re.DOTALL)
_CALL_NAME = re.compile(r"""["']name["']\s*:\s*["']([^"']+)""")
_BLOCK_KEYS = {"text", "toolUse", "toolResult", "type", "reasoningContent", "cachePoint", "image"}


def decoded(value: Any) -> Any:
    """Traces hold JSON as text. Text that is not JSON stays as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with suppress(InputError):
            return parse_json(value, "a field")
    return value


def usual_message(message: Json) -> Json:
    """Converts a message of LangChain, Gemini or OpenInference. A usual one stays as it is."""
    if "lc" in message and isinstance(fields := message.get("kwargs"), dict):
        kind = str([*given(message, "id", list), ""][-2 if message.get("id") else -1])
        message = {"type": kind.partition("Message")[0].lower()} | fields
    elif "role" not in message and isinstance(message.get("data"), dict):
        message = message["data"] | {"type": message.get("type")}
    role = str(message.get("role") or message.get("type") or "")
    if "role" not in message and "content" not in message and "parts" not in message:
        return message
    role = role.partition("Message")[0].lower()
    usual = message | {"role": _ROLES.get(role, role)}
    if isinstance(parts := message.get("parts"), list):
        return usual | {"parts": [_gemini_part(part) for part, _ in objects(parts, "parts")]}
    if usual["role"] == "tool" and not _is_content(message.get("content")):
        usual["content"] = compact_json(message["content"])
    elif isinstance(blocks := message.get("content"), list):
        usual["content"] = [{"text": b} if isinstance(b, str) else b for b in blocks]
    if calls := [_call(call) for call, _ in objects(message.get("tool_calls"), "tool_calls")]:
        usual["tool_calls"] = calls
        if isinstance(usual.get("content"), list):  # LangChain keeps each call in both places.
            own = (block for block, _ in objects(usual["content"], "content"))
            usual["content"] = [
                b for b in own if b.get("type") != "tool_use" and "toolUse" not in b
            ]
    return usual


def _is_content(content: Any) -> bool:
    if isinstance(content, list):
        return all(isinstance(b, dict) and not _BLOCK_KEYS.isdisjoint(b) for b in content)
    return content is None or isinstance(content, str)


def _call(call: Json) -> Json:
    if "function" in call or "custom" in call:
        return call
    arguments = call.get("args", call.get("arguments"))
    return {
        "id": call.get("id", ""),
        "function": {"name": call.get("name"), "arguments": arguments},
    }


def _gemini_part(part: Json) -> Json:
    """Turns a part of Gemini's into one of OpenTelemetry's."""
    if "type" in part:
        return part
    if isinstance(call := part.get("function_call") or part.get("functionCall"), dict):
        return call | {"type": "tool_call", "arguments": call.get("args")}
    if isinstance(result := part.get("function_response") or part.get("functionResponse"), dict):
        return result | {"type": "tool_call_response"}
    is_spoken = part.get("text") is not None and not part.get("thought")
    return {"type": "text", "content": part["text"]} if is_spoken else {"type": "blob"}


def gemini_request(request: Json) -> Json:
    fields = request | given(request, "config", dict)
    declared = [
        {"name": each.get("name"), "description": each.get("description"), "parameters": schema}
        for tool, _ in objects(fields.get("tools"), "tools")
        for key in ("function_declarations", "functionDeclarations")
        for each, _ in objects(tool.get(key), key)
        for schema in [each.get("parameters_json_schema") or each.get("parameters")]
    ]
    system = fields.get("system_instruction") or fields.get("systemInstruction")
    system = system.get("parts") if isinstance(system, dict) else system
    return {"system": system, "messages": request["contents"], "tools": declared}


def sharegpt_request(record: Json) -> Json:
    """Calls are turns of their own, or are tagged in the model's text."""
    tools, messages = decoded(record.get("tools")) or [], list[Json]()
    for turn, where in objects(record["conversations"], "conversations"):
        role = expect(turn.get("from", turn.get("role")), str, f"{where}.from")
        text = turn.get("value", turn.get("content"))
        text = text if isinstance(text, str) else compact_json(text)
        if role in ("function_call", "tool_call"):
            text = text if _TAGGED_CALL.search(text) else f"<tool_call>{text}</tool_call>"
        elif (role := _ROLES.get(role, role)) != "assistant":
            if role == "system" and not tools and (tagged := _TAGGED_TOOLS.search(text)):
                tools = decoded(tagged[1])
            messages.append({"role": role, "content": text})
            continue
        calls = [
            call for tag in _TAGGED_CALL.findall(text) for call in _written("".join(tag), where)
        ]
        said = _TAGGED_CALL.sub("", text)
        messages.append({"role": "assistant", "content": said, "tool_calls": calls})
    tools = tools if isinstance(tools, list) else []
    return {"system": record.get("system"), "messages": messages, "tools": tools}


def _written(text: str, where: str) -> Iterator[Json]:
    if isinstance(value := decoded(text), list | dict):
        yield from (
            _call(c) for c, _ in objects(value if isinstance(value, list) else [value], where)
        )
    elif name := _CALL_NAME.search(text):  # Some sets quote the arguments as Python does.
        yield _call({"name": name[1]})
    else:
        raise InputError(f"{where} is a call with no name: {quoted(text)}")


def flattened_message(fields: Json) -> Json:
    """OpenInference's or OpenLLMetry's, once its numbered attributes are nested again."""
    message = given(fields, "message", dict) or fields
    parts = (
        given(part, "message_content", dict)
        for part, _ in objects(message.get("contents"), "contents")
    )
    content = message.get("content") or [
        {"text": part["text"]}
        for part in parts
        if part.get("type") != "reasoning" and "text" in part
    ]
    listed = objects(message.get("tool_calls"), "tool_calls")
    calls = [given(call, "tool_call", dict) or call for call, _ in listed]
    if name := message.get("function_call_name"):
        calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
    role = "tool" if message.get("tool_call_id") else message.get("role", "assistant")
    own = {"role": role, "content": blocks_or_text(content), "tool_calls": calls}
    return own | {"tool_call_id": message.get("tool_call_id", "")}


def event_message(role: str, fields: Json) -> Json:
    """Reads the message of a `gen_ai.ROLE.message` or `gen_ai.choice` event."""
    if isinstance(inner := decoded(fields.get("message")), dict) and (
        "role" in inner or "content" in inner or "tool_calls" in inner
    ):
        fields = inner
    content = blocks_or_text(fields.get("content", fields.get("message")))
    has_results = isinstance(content, list) and any(
        "toolResult" in b or "tool_use_id" in b for b in content
    )
    own = {"role": "user" if has_results else role, "content": content}
    return own | {"id": fields.get("id", ""), "tool_calls": decoded(fields.get("tool_calls"))}


def blocks_or_text(content: Any) -> Any:
    """Content that a trace has written as JSON. A user's own JSON stays text."""
    value = decoded(content)
    if isinstance(value, list) and _is_content(value):
        return value
    if isinstance(content, list) and all(isinstance(each, str) for each in content):
        return "\n".join(content)
    return content if content is None or isinstance(content, str) else compact_json(content)


def run_messages(name: str, call_id: str, arguments: Any, result: Any) -> list[Json]:
    """Turns a tool's run into the call and the result that it stands for."""
    call = _call({"name": name, "id": call_id, "arguments": arguments})
    text = result if isinstance(result, str) else compact_json(result or "")
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "id": call_id, "content": text},
    ]
