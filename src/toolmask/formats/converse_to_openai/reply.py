"""A chat completion as a Converse response."""

import uuid

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.formats.shapes import parse_json

_STOP_REASONS = {"length": "max_tokens", "content_filter": "content_filtered"}


def converse_response(completion: Json, latency_ms: int) -> Json:
    choice = completion["choices"][0]
    message = choice["message"]
    text = message.get("content") or message.get("refusal")
    uses = [_tool_use(call) for call in message.get("tool_calls") or []]
    if None in uses:
        uses, stop = [], "malformed_tool_use"
    else:
        # Some servers finish with "stop" even after a call.
        stop = "tool_use" if uses else "end_turn"
    content = [{"text": text}] if text else []
    return {
        "output": {"message": {"role": "assistant", "content": [*content, *uses]}},
        "stopReason": _STOP_REASONS.get(choice.get("finish_reason"), stop),
        "usage": _usage(completion.get("usage") or {}),
        "metrics": {"latencyMs": latency_ms},
    }


def _tool_use(call: Json) -> Json | None:
    function = call["function"]
    try:
        arguments = parse_json(function.get("arguments") or "{}", "arguments")
    except InputError:
        return None
    call_id = call.get("id") or f"call_{uuid.uuid4().hex}"
    use = {"toolUseId": call_id, "name": function["name"], "input": arguments}
    return {"toolUse": use} if isinstance(arguments, dict) else None


def _usage(usage: Json) -> Json:
    prompt, output = usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    return {
        "inputTokens": prompt - cached,
        "cacheReadInputTokens": cached,
        "outputTokens": output,
        "totalTokens": prompt + output,
    }
