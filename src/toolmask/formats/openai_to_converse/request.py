"""A Chat Completions request as a Converse request."""

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.formats import openai
from toolmask.formats.model_profiles import model_profile
from toolmask.formats.openai_to_converse.aliases import alias
from toolmask.formats.openai_to_converse.messages import converse_messages
from toolmask.formats.openai_to_converse.schemas import object_schema
from toolmask.formats.shapes import expect, objects, optional, quoted

_INFERENCE = {
    "max_tokens": "maxTokens",
    "max_completion_tokens": "maxTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "stop": "stopSequences",
}
_TRANSLATED = {"model", "messages", "tools", "tool_choice", "parallel_tool_calls", *_INFERENCE}
_NO_EFFECT_ON_ANSWER = {
    "metadata",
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
    "response_format": {"type": "text"},
    "stream": False,
}


def converse_request(body: Json, model: str) -> Json:
    """`body` has passed `openai.conversation`. A field that cannot be honoured is refused."""
    for name, value in body.items():
        known = name in _TRANSLATED or name in _NO_EFFECT_ON_ANSWER
        if not known and value not in (None, _NEUTRAL_VALUES.get(name)):
            raise InputError(f"{quoted(name)} is not supported on Bedrock; leave it out")
    profile = model_profile(model)
    tool_config = _tool_config(body, model)
    system, messages = converse_messages(body["messages"], with_tools=bool(tool_config))
    inference: Json = {"maxTokens": profile.max_tokens} if profile.max_tokens else {}
    inference |= {new: body[old] for old, new in _INFERENCE.items() if body.get(old) is not None}
    if isinstance(stop := inference.get("stopSequences"), str):
        inference["stopSequences"] = [stop]
    thinking = {"thinking": {"type": "disabled"}} if profile.turn_thinking_off else {}
    request = {
        "system": system,
        "messages": messages,
        "toolConfig": tool_config,
        "inferenceConfig": inference,
        "additionalModelRequestFields": thinking,
    }
    return {name: value for name, value in request.items() if value}


def _tool_config(body: Json, model: str) -> Json:
    tools = [_tool_spec(tool, where) for tool, where in objects(openai.tools(body), "tools")]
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
    if not model_profile(model).forced_choice:
        raise InputError(f"{model} cannot be forced to call a tool; set tool_choice to 'auto'")
    if choice == "required":
        return {"tools": tools, "toolChoice": {"any": {}}}
    return {"tools": tools, "toolChoice": {"tool": {"name": alias(openai.chosen_tools(body)[0])}}}


def _tool_spec(tool: Json, where: str) -> Json:
    if "function" not in tool:
        raise InputError(f"{where}: only tools of type 'function' are supported on Bedrock")
    function = expect(tool["function"], dict, f"{where}.function")
    place = f"{where}.function.parameters"
    schema = object_schema(optional(function.get("parameters"), dict, place), place)
    spec = {"name": alias(function["name"]), "inputSchema": {"json": schema}}
    if (function.get("description") or "").strip():
        spec["description"] = function["description"]
    return {"toolSpec": spec}
