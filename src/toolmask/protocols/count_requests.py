"""Requests to count a prompt's tokens, in Anthropic's, Bedrock's and OpenAI's forms."""

import base64

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.shapes import expect, given, number, parse_json, typed
from toolmask.core.tokens import tokens
from toolmask.protocols.base import Address, Protocol
from toolmask.protocols.bridge import ModelCall
from toolmask.protocols.converse.view import CONVERSE
from toolmask.protocols.messages.view import INVOKE, MESSAGES

_PROMPT = ("input", "instructions", "messages", "system", "toolConfig", "tools")
_CONVERSE_PROMPT = ("messages", "system", "toolConfig", "additionalModelRequestFields")
_ANY_LIMIT = 1024


def counted_request(protocol: Protocol, body: Json) -> tuple[Protocol, Json]:
    """Bedrock's wraps a request of either of its protocols."""
    if protocol is not INVOKE:
        return protocol, body
    wrapped = typed(body, "input", dict)
    if "converse" in wrapped:
        return CONVERSE, typed(wrapped, "converse", dict, "input")
    where = "input.invokeModel.body"
    try:
        content = base64.b64decode(typed(wrapped, "invokeModel", dict, "input")["body"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{where} must be base64") from error
    return INVOKE, expect(parse_json(content, where), dict, where)


def prompt_of(protocol: Protocol, body: Json, is_translated: bool) -> Json:
    """Gives what the service's counter takes of a prepared request. It may be nothing."""
    if protocol is CONVERSE:
        return {name: body[name] for name in _CONVERSE_PROMPT if name in body}
    return {} if is_translated and protocol.family != MESSAGES.family else body


def count_request(
    call: ModelCall, counted: Json, target: Protocol, to: Address
) -> tuple[bytes, dict[str, str]]:
    if call.protocol is CONVERSE:
        return compact_json({"input": {"converse": counted}}).encode(), {}
    body, sent = target.addressed(counted, call.own_headers, to)
    if target is MESSAGES:
        body = {name: value for name, value in body.items() if name not in ("max_tokens", "stream")}
    elif target is INVOKE:  # Bedrock wants a limit, above any budget for thinking.
        budget = number(given(body, "thinking", dict), "budget_tokens") or 0
        content = compact_json({"max_tokens": budget + _ANY_LIMIT} | body).encode()
        body = {"input": {"invokeModel": {"body": base64.b64encode(content).decode()}}}
    return compact_json(body).encode(), dict(sent)


def count_in(reply: Json) -> int:
    return int(reply.get("input_tokens") or reply["inputTokens"])


def count_reply(protocol: Protocol, count: int) -> Json:
    if protocol is INVOKE:
        return {"inputTokens": count}
    return {"input_tokens": count} | (
        {} if protocol is MESSAGES else {"object": "response.input_tokens"}
    )


def estimate(body: Json) -> int:
    return sum(tokens(compact_json(body[name])) for name in _PROMPT if body.get(name))
