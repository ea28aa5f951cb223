"""A Converse request as a Chat Completions request."""

import json
from collections.abc import Iterator

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.shapes import expect, objects, optional, parse_json, quoted
from toolmask.formats import converse
from toolmask.formats.openai import REASONING_FIELDS
from toolmask.formats.tools import read_tools

_INFERENCE = {
    "maxTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "stopSequences": "stop",
}
_TRANSLATED = {"messages", "system", "toolConfig", "inferenceConfig", "outputConfig"}
_NO_EFFECT_ON_ANSWER = {"requestMetadata", "performanceConfig", "serviceTier"}
_BEDROCK_ONLY_BLOCKS = {"cachePoint", "reasoningContent"}


def openai_request(body: Json, model: str) -> Json:
    """`body` has passed `converse.conversation`. A field that cannot be honoured is refused."""
    for name, value in body.items():
        if value and name not in _TRANSLATED and name not in _NO_EFFECT_ON_ANSWER:
            raise _unsupported(quoted(name))
    messages = []
    if system := _content([*objects(body.get("system"), "system")]):
        messages.append({"role": "system", "content": system})
    for message, where in objects(body["messages"], "messages"):
        messages += _messages(message, where)
    request: Json = {"model": model, "messages": messages, **_tools(body)}
    for name, value in optional(body.get("inferenceConfig"), dict, "inferenceConfig").items():
        if name not in _INFERENCE:
            raise _unsupported(f"{quoted(name)} in inferenceConfig")
        request[_INFERENCE[name]] = value
    return request | _output(optional(body.get("outputConfig"), dict, "outputConfig"))


def _output(config: Json) -> Json:
    fields: Json = {}
    for name, value in config.items():
        match name, value:
            case "effort", _:
                fields["reasoning_effort"] = value
            case "textFormat", {"structure": {"jsonSchema": {"schema": str(text)} as given}}:
                schema = {"name": "answer", **given, "schema": parse_json(text, "the jsonSchema")}
                fields["response_format"] = {"type": "json_schema", "json_schema": schema}
            case _:
                raise _unsupported(f"{quoted(name)} in outputConfig")
    return fields


def _unsupported(what: str) -> InputError:
    return InputError(f"{what} is not supported by an OpenAI-compatible upstream; leave it out")


def _tools(body: Json) -> Json:
    definitions = converse.tools(body)
    if any("systemTool" in entry for entry in definitions):
        raise _unsupported("systemTool")
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.schema}
        | ({"strict": True} if definitions[tool.position].get("toolSpec", {}).get("strict") else {})
        for tool in read_tools(definitions)
    ]
    if not functions:
        return {}
    fields: Json = {"tools": [{"type": "function", "function": f} for f in functions]}
    if chosen := converse.chosen_tools(body):
        fields["tool_choice"] = {"type": "function", "function": {"name": chosen[0]}}
    elif "any" in converse.tool_choice(body):
        fields["tool_choice"] = "required"
    return fields


def _messages(message: Json, where: str) -> Iterator[Json]:
    calls, rest = [], []
    for block, place in objects(message.get("content"), f"{where}.content"):
        if "toolResult" in block:
            result, images = _tool_message(block["toolResult"], f"{place}.toolResult")
            rest += images
            yield result
        elif "toolUse" in block:
            calls.append(_tool_call(block["toolUse"], f"{place}.toolUse"))
        else:
            rest.append((block, place))
    content, fields = _content(rest), {"role": message["role"], **_reasoning(message)}
    if calls:
        yield fields | {"content": content or None, "tool_calls": calls}
    elif content:
        yield fields | {"content": content}


def _reasoning(message: Json) -> dict[str, str]:
    """Only what came from such a server: Bedrock's own would mean nothing to it."""
    fields: dict[str, str] = {}
    for block in message["content"]:
        match block.get("reasoningContent"):
            case {"reasoningText": {"text": str(text), "signature": str(signature)}}:
                if (name := signature.removeprefix(converse.OWN_SIGNATURE)) in REASONING_FIELDS:
                    fields[name] = fields.get(name, "") + text
    return fields


def _tool_call(value: object, where: str) -> Json:
    use = expect(value, dict, where)
    function = {
        "name": expect(use.get("name"), str, f"{where}.name"),
        "arguments": json.dumps(use.get("input", {}), ensure_ascii=False),
    }
    call_id = expect(use.get("toolUseId"), str, f"{where}.toolUseId")
    return {"id": call_id, "type": "function", "function": function}


def _tool_message(value: object, where: str) -> tuple[Json, list[tuple[Json, str]]]:
    """With its images apart, which only a user's message may hold."""
    result = expect(value, dict, where)
    blocks = [*objects(result.get("content"), f"{where}.content")]
    if result.get("status") == "error":
        blocks.insert(0, ({"text": "Error:"}, where))
    call_id = expect(result.get("toolUseId"), str, f"{where}.toolUseId")
    content = _content([entry for entry in blocks if "image" not in entry[0]])
    images = [entry for entry in blocks if "image" in entry[0]]
    return {"role": "tool", "tool_call_id": call_id, "content": content}, images


def _content(blocks: list[tuple[Json, str]]) -> str | list[Json]:
    """One string where that will do, since some servers take nothing else."""
    parts = [_part(block, at) for block, at in blocks if _BEDROCK_ONLY_BLOCKS.isdisjoint(block)]
    if all("text" in part for part in parts):
        return "\n".join(part["text"] for part in parts)
    return parts


def _part(block: Json, where: str) -> Json:
    if "text" in block:
        return {"type": "text", "text": expect(block["text"], str, f"{where}.text")}
    if "json" in block:
        return {"type": "text", "text": json.dumps(block["json"], ensure_ascii=False)}
    if "image" not in block:
        raise _unsupported(f"{where}, a block of type {quoted(next(iter(block), ''))},")
    image = expect(block["image"], dict, f"{where}.image")
    source = expect(image.get("source"), dict, f"{where}.image.source")
    data = expect(source.get("bytes"), str, f"{where}.image.source.bytes")
    url = f"data:image/{expect(image.get('format'), str, f'{where}.image.format')};base64,{data}"
    return {"type": "image_url", "image_url": {"url": url}}
