"""Amazon Bedrock's Converse."""

from itertools import dropwhile
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.model import ToolCall, Usage
from toolmask.core.shapes import expect, objects, optional
from toolmask.formats.messages import read_conversation

OWN_SIGNATURE = "toolmask:"
"""Starts the signature of reasoning from an OpenAI-compatible model, which signs none."""
_ERROR_CODES = {
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    502: "ServiceUnavailableException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
}


def conversation(body: Json) -> Conversation:
    messages = optional(body.get("messages"), list, "messages")
    conversation = read_conversation(messages, optional(body.get("system"), list, "system"))
    for message, where in objects(messages, "messages"):
        expect(message.get("content"), list, f"{where}.content")
    return conversation


def tools(body: Json) -> list[Any]:
    config = optional(body.get("toolConfig"), dict, "toolConfig")
    return optional(config.get("tools"), list, "toolConfig.tools")


def tool_choice(body: Json) -> Json:
    config = optional(body.get("toolConfig"), dict, "toolConfig")
    return optional(config.get("toolChoice"), dict, "toolConfig.toolChoice")


def chosen_tools(body: Json) -> list[str]:
    if "tool" not in (choice := tool_choice(body)):
        return []
    where = "toolConfig.toolChoice.tool"
    return [expect(expect(choice["tool"], dict, where).get("name"), str, f"{where}.name")]


def forces_call(body: Json) -> bool:
    return not tool_choice(body).keys().isdisjoint(("any", "tool"))


def has_signed_thinking(body: Json) -> bool:
    blocks = (block for message in body["messages"] for block in message["content"])
    return any(_is_signed(block.get("reasoningContent")) for block in blocks)


def _is_signed(reasoning: object) -> bool:
    if not isinstance(reasoning, dict):
        return False
    text = reasoning.get("reasoningText")
    signature = str(text.get("signature") or "") if isinstance(text, dict) else ""
    is_foreign = bool(signature) and not signature.startswith(OWN_SIGNATURE)
    return is_foreign or "redactedContent" in reasoning


def definition(name: str, description: str, schema: Json) -> Json:
    return {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema}}}


def with_tools(body: Json, tools: list[Any]) -> Json:
    # A cache point needs something before it, and masking may have taken that away.
    kept = list(dropwhile(lambda entry: "cachePoint" in entry, tools))
    return body | {"toolConfig": body["toolConfig"] | {"tools": kept}}


def with_hint(body: Json, hint: str) -> Json:
    *earlier, last = body["messages"]
    if last["role"] != "user" or not last["content"]:
        return body
    *blocks, final = last["content"]
    result = final.get("toolResult")
    if isinstance(result, dict) and isinstance(result.get("content"), list):
        # Some models refuse text beside a result.
        added: list[Json] = [
            {"toolResult": result | {"content": [*result["content"], {"text": hint}]}}
        ]
    else:
        added = [final, {"text": hint}]
    return body | {"messages": [*earlier, last | {"content": blocks + added}]}


def reply_message(reply: Json) -> Json:
    output = expect(reply.get("output"), dict, "output")
    return expect(output.get("message"), dict, "output.message")


def reply_calls(reply: Json) -> list[ToolCall]:
    uses = [block["toolUse"] for block in reply_message(reply)["content"] if "toolUse" in block]
    return [ToolCall(use["name"], compact_json(use.get("input", {}))) for use in uses]


def usage(usage: Json) -> Usage:
    # Converse leaves cached tokens out of its input count.
    read, written = (usage.get(f"cache{kind}InputTokens") or 0 for kind in ("Read", "Write"))
    prompt = (usage.get("inputTokens") or 0) + read + written
    return Usage(prompt, usage.get("outputTokens") or 0, read, written)


def error_body(error: RequestError) -> Json:
    return {"message": str(error)}


def error_headers(error: RequestError) -> dict[str, str]:
    return {"x-amzn-errortype": error_code(error)}


def error_code(error: RequestError) -> str:
    other = "InternalServerException" if error.status >= 500 else "ValidationException"
    return error.aws_code or _ERROR_CODES.get(error.status, other)
