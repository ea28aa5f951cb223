"""A Converse response as a chat completion."""

import json
import time
import uuid

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.formats.openai_to_converse.aliases import alias

_FINISH_REASONS = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
}


def chat_completion(reply: Json, request: Json) -> Json:
    """`request` is the OpenAI request that was translated."""
    if (stop := reply["stopReason"]).startswith("malformed_"):
        raise RequestError(502, f"the model stopped with {stop}", aws_code="ModelErrorException")
    blocks = reply["output"]["message"]["content"]
    names = [tool["function"]["name"] for tool in request.get("tools") or [] if "function" in tool]
    originals = {alias(name): name for name in names}
    calls = [_tool_call(block["toolUse"], originals) for block in blocks if "toolUse" in block]
    text = "".join(block.get("text", "") for block in blocks)
    message: Json = {"role": "assistant", "content": text if text or not calls else None}
    if calls:
        message["tool_calls"] = calls[:1] if request.get("parallel_tool_calls") is False else calls
    choice = {"index": 0, "message": message, "finish_reason": _FINISH_REASONS.get(stop, "stop")}
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [choice | {"logprobs": None}],
        "usage": _usage(reply["usage"]),
    }


def _tool_call(use: Json, originals: dict[str, str]) -> Json:
    function = {
        "name": originals.get(use["name"], use["name"]),
        "arguments": json.dumps(use["input"], ensure_ascii=False),
    }
    return {"id": use["toolUseId"], "type": "function", "function": function}


def _usage(usage: Json) -> Json:
    # Converse leaves cached tokens out of its input count; OpenAI includes them.
    cached = usage.get("cacheReadInputTokens", 0)
    prompt = usage["inputTokens"] + cached + usage.get("cacheWriteInputTokens", 0)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": usage["outputTokens"],
        "total_tokens": prompt + usage["outputTokens"],
        "prompt_tokens_details": {"cached_tokens": cached},
    }
