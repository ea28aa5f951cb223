"""Amazon Bedrock's Converse."""

from itertools import dropwhile
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.formats.messages import read_conversation
from toolmask.formats.shapes import expect, optional

_ERROR_CODES = {
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    502: "ServiceUnavailableException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
}


def conversation(body: Json) -> Conversation:
    return read_conversation(optional(body.get("messages"), list, "messages"), body.get("system"))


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


def with_tools(body: Json, tools: list[Any]) -> Json:
    # A cache point needs something before it, and masking may have taken that away.
    kept = list(dropwhile(lambda entry: "cachePoint" in entry, tools))
    return body | {"toolConfig": body["toolConfig"] | {"tools": kept}}


def reply_message(reply: Json) -> Json:
    output = expect(reply.get("output"), dict, "output")
    return expect(output.get("message"), dict, "output.message")


def error_body(error: RequestError) -> Json:
    return {"message": str(error)}


def error_headers(error: RequestError) -> dict[str, str]:
    other = "InternalServerException" if error.status >= 500 else "ValidationException"
    return {"x-amzn-errortype": error.aws_code or _ERROR_CODES.get(error.status, other)}
