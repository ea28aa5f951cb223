"""A Converse response as a chat completion."""

import json
import time
import uuid

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.formats import converse
from toolmask.formats.call_ids import with_reasoning
from toolmask.formats.openai_to_converse.aliases import Originals

_FINISH_REASONS = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
}


def chat_completion(reply: Json, request: Json) -> Json:
    """`request` is the OpenAI request that was translated."""
    finish, originals = finish_reason(reply["stopReason"]), Originals(request)
    text, thoughts, calls = "", "", []
    unattached: list[Json] = []
    for block in reply["output"]["message"]["content"]:
        text += block.get("text", "")
        if reasoning := block.get("reasoningContent"):
            thoughts += reasoning.get("reasoningText", {}).get("text", "")
            unattached.append(reasoning)
        if use := block.get("toolUse"):
            function = {
                "name": originals.name(use["name"]),
                "arguments": arguments(use["input"], originals.keys(use["name"])),
            }
            call_id, unattached = with_reasoning(use["toolUseId"], unattached), []
            calls.append({"id": call_id, "type": "function", "function": function})
    message: Json = {"role": "assistant", "content": text if text or not calls else None}
    if thoughts:
        message["reasoning_content"] = thoughts
    if calls:
        message["tool_calls"] = calls[:1] if request.get("parallel_tool_calls") is False else calls
    choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": None}
    return heading("chat.completion", request) | {
        "choices": [choice],
        "usage": usage(reply["usage"]),
    }


def heading(kind: str, request: Json) -> Json:
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": request["model"],
    }


def finish_reason(stop: str) -> str:
    if stop.startswith("malformed_"):
        raise RequestError(502, f"the model stopped with {stop}", aws_code="ModelErrorException")
    return _FINISH_REASONS.get(stop, "stop")


def arguments(values: Json, original_keys: dict[str, str]) -> str:
    if original_keys:
        values = {original_keys.get(key, key): value for key, value in values.items()}
    return json.dumps(values, ensure_ascii=False)


def usage(converse_usage: Json) -> Json:
    used = converse.usage(converse_usage)
    details = {"cached_tokens": used.cache_read_tokens}
    if used.cache_write_tokens:
        details["cache_write_tokens"] = used.cache_write_tokens
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.input_tokens + used.output_tokens,
        "prompt_tokens_details": details,
    }
