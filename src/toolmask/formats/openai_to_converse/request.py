"""A Chat Completions request as a Converse request."""

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.profile import ModelProfile
from toolmask.core.shapes import expect, objects, optional, quoted
from toolmask.formats import openai
from toolmask.formats.openai_to_converse.aliases import alias, key_alias, with_key_aliases
from toolmask.formats.openai_to_converse.messages import converse_messages
from toolmask.formats.openai_to_converse.schemas import object_schema

_INFERENCE = {
    "max_tokens": "maxTokens",
    "max_completion_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop": "stopSequences",
}
_TRANSLATED = {
    "model",
    "messages",
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "reasoning_effort",
    "response_format",
    "stream",
    *_INFERENCE,
}
_NO_EFFECT_ON_ANSWER = {
    "metadata",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "stream_options",
    "user",
}
_NEUTRAL_VALUES: Json = {
    "frequency_penalty": 0,
    "logit_bias": {},
    "logprobs": False,
    "modalities": ["text"],
    "n": 1,
    "presence_penalty": 0,
    "top_logprobs": 0,
    "verbosity": "medium",
}
_NO_THINKING = {"type": "disabled"}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576}
# Definitions stay, since references would dangle without them. Bedrock then names the fault.
_PLAIN_SCHEMA = ("type", "properties", "required", "$defs", "definitions")


def converse_request(body: Json, model: str, profile: ModelProfile) -> Json:
    """`body` has passed `openai.conversation`. A field that cannot be honoured is refused."""
    for name, value in body.items():
        known = name in _TRANSLATED or name in _NO_EFFECT_ON_ANSWER
        if not known and value not in (None, _NEUTRAL_VALUES.get(name)):
            raise InputError(f"{quoted(name)} is not supported on Bedrock; leave it out")
    tool_config = _tool_config(body, model, profile)
    inference: Json = {"maxTokens": profile.max_tokens} if profile.max_tokens else {}
    inference |= {new: body[old] for old, new in _INFERENCE.items() if body.get(old) is not None}
    if isinstance(stop := inference.get("stopSequences"), str):
        inference["stopSequences"] = [stop]
    thinking, effort = _thinking(body.get("reasoning_effort"), model, profile)
    system, messages = converse_messages(
        body["messages"],
        with_tools=bool(tool_config),
        with_reasoning=thinking != _NO_THINKING,
        results_alone=profile.results_alone,
    )
    request = {
        "system": system,
        "messages": messages,
        "toolConfig": tool_config,
        "inferenceConfig": inference,
        "additionalModelRequestFields": thinking and {"thinking": thinking},
        "outputConfig": effort | _text_format(body),
    }
    return {name: value for name, value in request.items() if value}


def strict_tools(body: Json) -> set[str]:
    functions = [tool.get("function") for tool in openai.tools(body)]
    return {f["name"] for f in functions if isinstance(f, dict) and f.get("strict")}


def _thinking(effort: object, model: str, profile: ModelProfile) -> tuple[Json, Json]:
    """The `thinking` field, and what goes in `outputConfig`."""
    if effort is None or (effort == "none" and profile.thinking != "always"):
        return _NO_THINKING if profile.thinking == "optional" else {}, {}
    if profile.thinking == "none" or expect(effort, str, "reasoning_effort") not in _BUDGETS:
        raise InputError(f"'reasoning_effort' of {quoted(effort)} is not supported by {model}")
    if profile.thinking == "budget":
        return {"type": "enabled", "budget_tokens": _BUDGETS[str(effort)]}, {}
    return {"type": "adaptive"}, {"effort": "low" if effort == "minimal" else effort}


def _text_format(body: Json) -> Json:
    asked = optional(body.get("response_format"), dict, "response_format")
    if asked.get("type", "text") == "text":
        return {}
    if asked["type"] != "json_schema":
        raise InputError("'response_format' is not supported on Bedrock, except as a json_schema")
    given = expect(asked.get("json_schema"), dict, "response_format.json_schema")
    schema = expect(given.get("schema"), dict, "response_format.json_schema.schema")
    fields = {name: given[name] for name in ("name", "description") if given.get(name)}
    structure = {"jsonSchema": fields | {"schema": compact_json(schema)}}
    return {"textFormat": {"type": "json_schema", "structure": structure}}


def _tool_config(body: Json, model: str, profile: ModelProfile) -> Json:
    tools = [_tool_spec(*item, profile) for item in objects(openai.tools(body), "tools")]
    allowed = openai.allowed_tools(body)
    choice = body.get("tool_choice") if allowed is None else allowed.get("mode")
    if choice in (None, "auto"):
        return {"tools": tools} if tools else {}
    if choice == "none":  # Converse has no such choice, but with no tools there is no call.
        return {}
    if choice != "required" and not isinstance(choice, dict):
        raise InputError(f"tool_choice {quoted(choice)} is unknown; use auto, none or required")
    if not tools:
        raise InputError("tool_choice asks for a call, but the request has no tools")
    if not profile.forced_choice:
        raise InputError(f"{model} cannot be forced to call a tool; set tool_choice to 'auto'")
    if choice == "required":
        return {"tools": tools, "toolChoice": {"any": {}}}
    return {"tools": tools, "toolChoice": {"tool": {"name": alias(openai.chosen_tools(body)[0])}}}


def _tool_spec(tool: Json, where: str, profile: ModelProfile) -> Json:
    if "function" not in tool:
        raise InputError(f"{where}: only tools of type 'function' are supported on Bedrock")
    function = expect(tool["function"], dict, f"{where}.function")
    place = f"{where}.function.parameters"
    schema = object_schema(optional(function.get("parameters"), dict, place), place)
    schema["properties"] = with_key_aliases(optional(schema["properties"], dict, place))
    if required := optional(schema.get("required"), list, f"{place}.required"):
        schema["required"] = [key_alias(expect(key, str, f"{place}.required")) for key in required]
    if profile.plain_schemas:
        schema = {key: value for key, value in schema.items() if key in _PLAIN_SCHEMA}
    spec: Json = {"name": alias(function["name"]), "inputSchema": {"json": schema}}
    if function.get("strict") and profile.strict_tools:
        spec["strict"] = True
    if (function.get("description") or "").strip():
        spec["description"] = function["description"]
    return {"toolSpec": spec}
