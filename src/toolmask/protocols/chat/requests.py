"""A Chat Completions request, to and from the neutral form."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, filled
from toolmask.core.messages import (
    CachePoint,
    Call,
    Definition,
    Media,
    Output,
    Part,
    Reasoning,
    Request,
    Result,
    Text,
    Tools,
    Turn,
    definitions,
)
from toolmask.core.profile import ModelProfile
from toolmask.core.shapes import expect, given, number, objects, quoted, strings, typed
from toolmask.protocols import media
from toolmask.protocols.caching import point_on
from toolmask.protocols.codec import refuse_unknown, unsupported
from toolmask.protocols.signatures import split_reasoning

REASONING_FIELDS = ("reasoning_content", "reasoning")
"""Where compatible servers put the text of their reasoning."""
OPAQUE_FIELDS = (
    "extra_content",
    "provider_specific_fields",
    "reasoning_details",
    "thought_signature",
)
"""What they want back unchanged, on a message or on a call."""
SHARED_FIELDS = (
    *("metadata", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "service_tier", "store", "user"),
)
HARMLESS: Json = {
    "frequency_penalty": 0,
    "logprobs": False,
    "modalities": ["text"],
    "n": 1,
    "presence_penalty": 0,
    "top_logprobs": 0,
    "verbosity": "medium",
}
_KNOWN = {
    *("model", "messages", "tools", "tool_choice", "parallel_tool_calls", "reasoning_effort"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "stop", "response_format"),
    *("stream", "stream_options", "prediction", "cache_control", *SHARED_FIELDS),
}
_ROLES: dict[str, Any] = {"developer": "system", "tool": "user"}


def decode(body: Json, tools: Tools | None = None) -> Request:
    refuse_unknown(body, _KNOWN, HARMLESS)
    turns = [_turn(*entry) for entry in objects(body.get("messages"), "messages")]
    forced = chosen_tools(body) if allowed(body) is None else []
    request = Request(
        turns=(),
        tools=tools if tools and allowed(body) is None else decode_tools(_narrowed(body)),
        choice=choice(body),
        chosen=forced[0] if forced else "",
        one_call=body.get("parallel_tool_calls") is False,
        max_tokens=number(body, "max_completion_tokens") or number(body, "max_tokens"),
        temperature=number(body, "temperature"),
        top_p=number(body, "top_p"),
        stop=strings(body.get("stop"), "stop"),
        output=_output(given(body, "response_format", dict)),
        openai_fields={name: body[name] for name in SHARED_FIELDS if body.get(name) is not None},
    )
    return with_turns(with_effort(request, given(body, "reasoning_effort", str)), turns, body)


def with_turns(request: Request, turns: list[Turn], body: Json) -> Request:
    """The system messages that open a conversation are its instructions. Later ones stay."""
    if not turns:
        raise InputError("no messages: give at least one")
    turns[-1] = Turn(turns[-1].role, (*turns[-1].parts, *point_on(body)))
    start = next((i for i, turn in enumerate(turns) if turn.role != "system"), len(turns))
    system = [part for turn in turns[:start] for part in turn.parts]
    kept = [part for part in system if isinstance(part, Text | CachePoint)]
    if len(kept) < len(system):
        raise unsupported("content other than text in a system message")
    return replace(request, system=(*request.system, *kept), turns=tuple(turns[start:]))


def with_effort(request: Request, effort: str) -> Request:
    if effort in ("", "none"):
        return replace(request, thinking="off" if effort else "unasked")
    return replace(request, thinking="on", effort=effort)


def decode_tools(body: Json) -> Tools:
    return tuple(part for entry in objects(body.get("tools"), "tools") for part in _tool(*entry))


def encode_tools(tools: Tools) -> list[Json]:
    return [{"type": "function", "function": encode_definition(t)} for t in definitions(tools)]


def _narrowed(body: Json) -> Json:
    """Leaves out the tools that the request does not allow the model to call."""
    if allowed(body) is None:
        return body
    names, listed = set(chosen_tools(body)), objects(body.get("tools"), "tools")
    return {"tools": [tool for tool, where in listed if _name(tool, where) in names]}


def chosen_tools(body: Json) -> list[str]:
    if (restriction := allowed(body)) is not None:
        entries = objects(restriction.get("tools"), "tool_choice.allowed_tools.tools")
        return [_name(entry, where) for entry, where in entries]
    asked = body.get("tool_choice")
    return [_name(asked, "tool_choice")] if isinstance(asked, dict) else []


def choice(body: Json) -> Literal["auto", "none", "any"]:
    restriction = allowed(body)
    return decode_choice(
        body.get("tool_choice") if restriction is None else restriction.get("mode")
    )


def decode_choice(asked: object) -> Literal["auto", "none", "any"]:
    if asked in ("required", "any") or isinstance(asked, dict):
        return "any"
    if asked not in (None, "auto", "none"):
        raise InputError(f"tool_choice {quoted(asked)} is unknown; use auto, none or required")
    return "none" if asked == "none" else "auto"


def allowed(body: Json) -> Json | None:
    asked = body.get("tool_choice")
    if isinstance(asked, dict) and asked.get("type") == "allowed_tools":
        return typed(asked, "allowed_tools", dict, "tool_choice")
    return None


def _name(entry: Json, where: str) -> str:
    """Definitions and choices name a tool alike. A provider's built-in tool has only its type."""
    kind = given(entry, "type", str, where) or "function"
    if kind not in ("function", "custom"):
        return kind
    return typed(typed(entry, kind, dict, where), "name", str, f"{where}.{kind}")


def _tool(tool: Json, where: str) -> Iterator[Definition | CachePoint]:
    kind = given(tool, "type", str, where) or "function"
    if kind not in ("function", "custom"):
        raise unsupported(f"{where}, a tool of type {quoted(kind)},")
    fields = typed(tool, kind, dict, where)
    yield decode_definition(fields, kind, f"{where}.{kind}")
    yield from point_on(tool) or point_on(fields)


def decode_definition(fields: Json, kind: str, where: str) -> Definition:
    name, description = typed(fields, "name", str, where), given(fields, "description", str, where)
    if kind == "function":
        schema = given(fields, "parameters", dict, where)
        return Definition(name, description, schema, bool(fields.get("strict")))
    form = given(fields, "format", dict, where)
    grammar = given(form, "grammar", dict, where) or form
    if grammar.get("definition"):
        description += f"\n\nThe input follows this {grammar.get('syntax')} grammar:\n"
        description += typed(grammar, "definition", str, f"{where}.format")
    return Definition(name, description, takes_text=True)


def _output(asked: Json) -> Output | None:
    return decode_output(asked.get("type"), given(asked, "json_schema", dict), "response_format")


def decode_output(kind: object, fields: Json, where: str) -> Output | None:
    if kind in (None, "text"):
        return None
    if kind == "json_object":
        return Output()
    if kind != "json_schema":
        raise unsupported(f"{where} of type {quoted(kind)}")
    name, description = given(fields, "name", str, where), given(fields, "description", str, where)
    return Output(
        typed(fields, "schema", dict, where), name, description, bool(fields.get("strict"))
    )


def _turn(message: Json, where: str) -> Turn:
    role = typed(message, "role", str, where)
    if role == "function" or message.get("function_call"):
        raise InputError(f"{where}: function_call is not supported here; use tool_calls")
    if role not in ("system", "developer", "user", "assistant", "tool"):
        raise InputError(f"{where} has the unknown role {quoted(role)}")
    parts: list[Part] = [*content_parts(message.get("content") or message.get("refusal"), where)]
    if role == "tool":
        call_id, _ = split_reasoning(typed(message, "tool_call_id", str, where))
        inner = tuple(part for part in parts if isinstance(part, Text | Media))
        parts = [Result(call_id, inner), *[p for p in parts if isinstance(p, CachePoint)][-1:]]
    elif role == "assistant":
        parts = assistant_parts(message, parts, where)
    elif speaker := given(message, "name", str, where) if role == "user" else "":
        parts.insert(0, Text(f"{speaker}:"))
    return Turn(_ROLES.get(role, role), (*parts, *point_on(message)))


def assistant_parts(message: Json, said: list[Part], where: str) -> list[Part]:
    """Gives the parts in the order in which the model wrote them: reasoning, text, then calls."""
    parts: list[Part] = [*message_reasoning(message)]
    for fields, place in objects(message.get("tool_calls"), f"{where}.tool_calls"):
        call = decode_call(fields, place)
        call_id, carried = split_reasoning(call.id)
        parts += [
            *carried,
            *said,
            *call_reasoning(fields),
            replace(call, id=call_id),
            *point_on(fields),
        ]
        said = []
    return parts + said


def message_reasoning(message: Json) -> list[Reasoning]:
    name = next(
        (name for name in REASONING_FIELDS if isinstance(message.get(name), str) and message[name]),
        "",
    )
    opaque = filled(field=name, message=filled(**{key: message.get(key) for key in OPAQUE_FIELDS}))
    return [Reasoning("chat", message[name] if name else "", opaque)] if opaque else []


def call_reasoning(call: Json) -> list[Reasoning]:
    opaque = filled(**{key: call.get(key) for key in OPAQUE_FIELDS})
    return [Reasoning("chat", "", {"call": opaque})] if opaque else []


def decode_call(call: Json, where: str) -> Call:
    kind = "custom" if call.get("custom") and not call.get("function") else "function"
    fields, place = typed(call, kind, dict, where), f"{where}.{kind}"
    arguments = argument_text(fields.get("input" if kind == "custom" else "arguments"))
    name = typed(fields, "name", str, place)
    return Call(given(call, "id", str, where), name, arguments, takes_text=kind == "custom")


def argument_text(value: object) -> str:
    """Some servers give the object itself."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def content_parts(content: object, where: str) -> Iterator[Part]:
    if isinstance(content, str):
        yield Text(content)
        return
    for part, place in objects(content, f"{where}.content"):
        kind = part.get("type")
        if kind in ("text", "refusal"):
            yield Text(given(part, kind, str, place))
        elif kind == "image_url":
            image = part.get(kind)
            url = image.get("url") if isinstance(image, dict) else image
            yield media.from_url(
                expect(url, str, f"{place}.image_url.url"), f"{place}.image_url.url"
            )
        elif kind == "file":
            yield decode_file(typed(part, kind, dict, place), f"{place}.file")
        elif kind == "thinking":  # Mistral's, which it does not need back.
            inner = part.get(kind) if isinstance(part.get(kind), str | list) else None
            text = "".join(p.text for p in content_parts(inner, place) if isinstance(p, Text))
            yield Reasoning("chat", text)
        else:
            raise unsupported(f"{place}: content of type {quoted(kind)}")
        yield from point_on(part)


def decode_file(file: Json, where: str) -> Media:
    if file.get("file_id"):
        raise unsupported(f"{where}.file_id")
    name, data = given(file, "filename", str, where), given(file, "file_data", str, where)
    if data and ":" not in data[:8]:
        return media.media(media.PDF, data, name)
    return media.from_url(data or typed(file, "file_url", str, where), where, media.PDF, name)


def encode(request: Request, profile: ModelProfile, tools: list[Json] | None = None) -> Json:
    refuse_claudes(request)
    turns = [Turn("system", request.system), *request.turns]
    chosen = {"type": "function", "function": {"name": request.chosen}}
    limit = "max_completion_tokens" if profile.thinking == "effort" else "max_tokens"
    output = request.output and encode_output(request.output)
    if output and output["type"] == "json_schema":
        output = {"type": output.pop("type"), "json_schema": output}
    return filled(
        messages=[message for turn in turns for message in _messages(turn)],
        tools=tools or encode_tools(request.tools),
        tool_choice=chosen if request.chosen else encode_choice(request),
        **{limit: request.max_tokens},
        temperature=request.temperature,
        top_p=request.top_p,
        stop=[*request.stop],
        reasoning_effort=request.effort,
        response_format=output,
    ) | ({"parallel_tool_calls": False} if request.one_call else {})


def refuse_claudes(request: Request) -> None:
    for name in (*request.claude_fields, *filled(top_k=request.top_k)):
        raise unsupported(quoted(name))


def encode_choice(request: Request) -> str | None:
    return {"any": "required", "none": "none"}.get(request.choice)


def encode_definition(tool: Definition) -> Json:
    schema = tool.schema or {"type": "object", "properties": {}}
    return {"name": tool.name, "description": tool.description, "parameters": schema} | filled(
        strict=tool.strict
    )


def encode_output(output: Output) -> Json:
    if output.schema is None:
        return {"type": "json_object"}
    named = {"type": "json_schema", "name": output.name or "answer", "schema": output.schema}
    return named | filled(description=output.description, strict=output.strict)


def _messages(turn: Turn) -> Iterator[Json]:
    for result in (part for part in turn.parts if isinstance(part, Result)):
        yield {
            "role": "tool",
            "tool_call_id": result.call_id,
            "content": _content(result_parts(result)),
        }
    message: Json = {"role": turn.role, "content": _content(turn.parts)}
    calls, opaque = list[Json](), Json()
    for part in turn.parts:
        if isinstance(part, Call):
            calls, opaque = [*calls, opaque | encode_call(part)], {}
        elif isinstance(part, Reasoning):
            opaque = given(part.opaque, "call", dict)
            message |= given(part.opaque, "message", dict)
            if (name := part.opaque.get("field")) in REASONING_FIELDS:
                message[name] = f"{message.get(name, '')}{part.text}"
    if calls:
        yield message | {"content": message["content"] or None, "tool_calls": calls}
    elif message["content"]:
        yield message


def result_parts(result: Result) -> tuple[Part, ...]:
    """OpenAI's APIs have no flag for an error."""
    return (Text("Error:"), *result.parts) if result.failed else result.parts


def encode_call(call: Call) -> Json:
    if call.takes_text:
        return {
            "id": call.id,
            "type": "custom",
            "custom": {"name": call.name, "input": call.arguments},
        }
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def _content(parts: Iterable[Part]) -> str | list[Json]:
    """Writes one string where that will do, since some servers take nothing else."""
    encoded = [_part(part) for part in parts if isinstance(part, Text | Media)]
    if all("text" in part for part in encoded):
        return "\n".join(part["text"] for part in encoded)
    return encoded


def _part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.is_image:
        return {"type": "image_url", "image_url": {"url": media.as_url(part)}}
    if part.media_type != media.PDF or part.url:
        raise media.unsupported_media(part)
    file = {"filename": part.name or "document.pdf", "file_data": media.as_url(part)}
    return {"type": "file", "file": file}
