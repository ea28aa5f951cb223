"""OpenAI's Chat Completions."""

from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.model import ToolCall, Usage
from toolmask.core.shapes import expect, objects, optional
from toolmask.formats.call_ids import MARK
from toolmask.formats.messages import read_conversation

REASONING_FIELDS = ("reasoning_content", "reasoning")
"""Where compatible servers put the text of their reasoning."""
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def conversation(body: Json) -> Conversation:
    return read_conversation(optional(body.get("messages"), list, "messages"))


def tools(body: Json) -> list[Any]:
    definitions = optional(body.get("tools"), list, "tools")
    if allowed_tools(body) is None:
        return definitions
    allowed = set(chosen_tools(body))
    return [tool for tool, where in objects(definitions, "tools") if _name(tool, where) in allowed]


def allowed_tools(body: Json) -> Json | None:
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        return expect(choice.get("allowed_tools"), dict, "tool_choice.allowed_tools")
    return None


def chosen_tools(body: Json) -> list[str]:
    if (allowed := allowed_tools(body)) is not None:
        entries = objects(allowed.get("tools"), "tool_choice.allowed_tools.tools")
        return [_name(entry, where) for entry, where in entries]
    choice = body.get("tool_choice")
    return [_name(choice, "tool_choice")] if isinstance(choice, dict) else []


def _name(entry: Json, where: str) -> str:
    """Definitions and choices name a tool alike. A provider's built-in tool has only its type."""
    kind = expect(entry.get("type", "function"), str, f"{where}.type")
    if kind not in ("function", "custom"):
        return kind
    fields = expect(entry.get(kind), dict, f"{where}.{kind}")
    return expect(fields.get("name"), str, f"{where}.{kind}.name")


def forces_call(body: Json) -> bool:
    allowed = allowed_tools(body)
    choice = body.get("tool_choice") if allowed is None else allowed.get("mode")
    return choice == "required" or isinstance(choice, dict)


def has_signed_thinking(body: Json) -> bool:
    return any(MARK in str(message.get("tool_call_id")) for message in body["messages"])


def definition(name: str, description: str, schema: Json) -> Json:
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


def with_tools(body: Json, tools: list[Any]) -> Json:
    return body | {"tools": tools}


def with_hint(body: Json, hint: str) -> Json:
    """Within the last message, since some chat templates allow no two in a row from the user."""
    *earlier, last = body["messages"]
    if last["role"] not in ("user", "tool"):
        return body
    if isinstance(content := last.get("content") or "", list):
        content = [*content, {"type": "text", "text": hint}]
    else:
        content = f"{content}\n\n{hint}"
    return body | {"messages": [*earlier, last | {"content": content}]}


def reply_message(reply: Json) -> Json:
    choices = expect(reply.get("choices"), list, "choices")
    first = expect(choices[0] if choices else None, dict, "choices[0]")
    return expect(first.get("message"), dict, "choices[0].message")


def reply_calls(reply: Json) -> list[ToolCall]:
    calls = reply_message(reply).get("tool_calls") or []
    fields = [call.get("function") or call["custom"] for call in calls]
    return [ToolCall(call["name"], call.get("arguments") or "") for call in fields]


def usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    return Usage(
        usage.get("prompt_tokens") or 0,
        usage.get("completion_tokens") or 0,
        details.get("cached_tokens") or 0,
        details.get("cache_write_tokens") or 0,
    )


def error_body(error: RequestError) -> Json:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error")
    ours = {
        "message": str(error),
        "type": "server_error" if error.status >= 500 else kind,
        "param": None,
        "code": error.aws_code,
    }
    return {"error": error.openai_error or ours}


def error_headers(error: RequestError) -> dict[str, str]:
    return {}


def model_entry(model: str) -> Json:
    return {"id": model, "object": "model", "created": 0, "owned_by": "toolmask"}
