"""A chat completion as a Converse response."""

import uuid

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.shapes import parse_json
from toolmask.formats import openai
from toolmask.formats.converse import OWN_SIGNATURE

_STOP_REASONS = {"length": "max_tokens", "content_filter": "content_filtered"}


def converse_response(completion: Json, latency_ms: int) -> Json:
    choice = completion["choices"][0]
    message = choice["message"]
    text = message.get("content") or message.get("refusal")
    uses = [_tool_use(call) for call in message.get("tool_calls") or []]
    stop = stop_reason(choice.get("finish_reason"), [use is not None for use in uses])
    content: list[Json | None] = [{"text": text}] if text else []
    if thoughts := reasoning(message):
        content.insert(0, {"reasoningContent": {"reasoningText": thoughts}})
    return {
        "output": {
            "message": {"role": "assistant", "content": content + (uses if all(uses) else [])}
        },
        "stopReason": stop,
        "usage": usage_counts(completion.get("usage") or {}),
        "metrics": {"latencyMs": latency_ms},
    }


def stop_reason(finish: str | None, calls_well_formed: list[bool]) -> str:
    # Some servers finish with "stop" even after a call.
    stop = "tool_use" if calls_well_formed else "end_turn"
    return _STOP_REASONS.get(finish or "", stop if all(calls_well_formed) else "malformed_tool_use")


def reasoning(message: Json) -> Json | None:
    """The signature names the field, so that the reasoning can go back under that name."""
    for name in openai.REASONING_FIELDS:
        if message.get(name):
            return {"text": message[name], "signature": OWN_SIGNATURE + name}
    return None


def parsed_arguments(text: str | None) -> Json | None:
    try:
        arguments = parse_json((text or "").strip() or "{}", "arguments")
    except InputError:
        return None
    return arguments if isinstance(arguments, dict) else None


def call_id(call: Json) -> str:
    return call.get("id") or f"call_{uuid.uuid4().hex}"


def _tool_use(call: Json) -> Json | None:
    function = call["function"]
    if (arguments := parsed_arguments(function.get("arguments"))) is None:
        return None
    return {"toolUse": {"toolUseId": call_id(call), "name": function["name"], "input": arguments}}


def usage_counts(usage: Json) -> Json:
    used = openai.usage(usage)
    written = {"cacheWriteInputTokens": used.cache_write_tokens} if used.cache_write_tokens else {}
    return written | {
        "inputTokens": used.input_tokens - used.cache_read_tokens - used.cache_write_tokens,
        "cacheReadInputTokens": used.cache_read_tokens,
        "outputTokens": used.output_tokens,
        "totalTokens": used.input_tokens + used.output_tokens,
    }
