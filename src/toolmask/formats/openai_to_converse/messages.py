"""OpenAI messages as Converse's system prompt and strictly alternating turns."""

import re
from collections.abc import Iterator
from typing import Any

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json
from toolmask.formats.openai_to_converse.aliases import alias
from toolmask.formats.shapes import expect, objects, optional, parse_json, quoted

_IMAGE = re.compile(r"data:image/(png|jpe?g|gif|webp);base64,")
# Converse refuses blank text, and a conversation that does not start and end with the user.
_EMPTY = {"text": "(empty)"}
_GO_ON = {"text": "(continue)"}


def converse_messages(messages: object, *, with_tools: bool) -> tuple[list[Json], list[Json]]:
    """Without tools, calls and results become text: Converse refuses their blocks then."""
    system: list[Json] = []
    turns: list[Json] = []
    for message, where in objects(messages, "messages"):
        role = message["role"]
        blocks = list(_content(message.get("content"), f"{where}.content"))
        if role == "function" or message.get("function_call"):
            raise InputError(f"{where}: function_call is not supported on Bedrock; use tool_calls")
        if role in ("system", "developer"):
            system += blocks
            continue
        if role == "tool":
            blocks = _result(message, blocks or [_EMPTY], where, with_tools)
        elif role == "assistant":
            calls = objects(message.get("tool_calls"), f"{where}.tool_calls")
            blocks += [_call(call, place, with_tools) for call, place in calls]
        if blocks or role == "user":
            _append(turns, "assistant" if role == "assistant" else "user", blocks or [_EMPTY])
    if not turns or turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": [_GO_ON]})
    if turns[-1]["role"] != "user":
        turns.append({"role": "user", "content": [_GO_ON]})
    for turn in turns:
        turn["content"].sort(key=lambda block: "toolResult" not in block)
    return system, turns


def _append(turns: list[Json], role: str, blocks: list[Json]) -> None:
    if turns and turns[-1]["role"] == role:
        turns[-1]["content"] += blocks
    else:
        turns.append({"role": role, "content": blocks})


def _content(content: object, where: str) -> Iterator[Json]:
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for part, place in objects(parts, where):
        kind = part.get("type")
        if kind in ("text", "refusal"):
            if (text := expect(part.get(kind), str, f"{place}.{kind}")).strip():
                yield {"text": text}
        elif kind == "image_url":
            yield _image(expect(part.get(kind), dict, f"{place}.image_url"), f"{place}.image_url")
        else:
            raise InputError(f"{place}: content of type {quoted(kind)} is not supported on Bedrock")


def _image(image: Json, where: str) -> Json:
    url = expect(image.get("url"), str, f"{where}.url")
    if not (header := _IMAGE.match(url)):
        raise InputError(f"{where}.url must be a base64 data: URL of a PNG, JPEG, GIF or WebP")
    kind = header[1].replace("jpg", "jpeg")
    return {"image": {"format": kind, "source": {"bytes": url[header.end() :]}}}


def _call(call: Json, where: str, with_tools: bool) -> Json:
    call_id = expect(call.get("id"), str, f"{where}.id")
    function = expect(call.get("function"), dict, f"{where}.function")
    arguments = _arguments(optional(function.get("arguments"), str, f"{where}.function.arguments"))
    if not with_tools:
        return {"text": f"[Called {function['name']} with {compact_json(arguments)} as {call_id}]"}
    use = {"toolUseId": alias(call_id), "name": alias(function["name"]), "input": arguments}
    return {"toolUse": use}


def _arguments(text: str) -> Any:
    """Agents replay a model's malformed arguments with an error result, so these must pass."""
    try:
        value = parse_json(text.strip() or "{}", "arguments")
    except InputError:
        value = None
    return _without_blank_keys(value) if isinstance(value, dict) else {"arguments": text}


def _without_blank_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key if key.strip() else "_": _without_blank_keys(v) for key, v in value.items()}
    return [_without_blank_keys(item) for item in value] if isinstance(value, list) else value


def _result(message: Json, blocks: list[Json], where: str, with_tools: bool) -> list[Json]:
    call_id = expect(message.get("tool_call_id"), str, f"{where}.tool_call_id")
    if not with_tools:
        return [{"text": f"[Result of {call_id}]"}, *blocks]
    return [{"toolResult": {"toolUseId": alias(call_id), "content": blocks}}]
