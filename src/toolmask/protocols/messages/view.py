"""Reads and patches a Messages body, as Anthropic's API and as Bedrock's InvokeModel take it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json, filled
from toolmask.core.messages import Frame
from toolmask.core.model import CacheDepth
from toolmask.core.profile import ModelProfile
from toolmask.core.selection import Reason
from toolmask.core.shapes import given, objects, strings
from toolmask.protocols.base import (
    Address,
    Protocol,
    RoundReply,
    Thinking,
    typed_frame,
    without_calls,
)
from toolmask.protocols.caching import Sections, placed, point_on, with_tool_points
from toolmask.protocols.errors import AwsErrors, worded
from toolmask.protocols.messages import replies, requests, stream
from toolmask.protocols.messages.appending import MessagesAppender
from toolmask.protocols.messages.points import (
    THINKING,
    blocks_of,
    marked,
    with_block_point,
    without,
)
from toolmask.protocols.reading import read_conversation
from toolmask.protocols.signatures import is_claudes
from toolmask.protocols.thinking import asked_thinking, dropping_stale_blocks
from toolmask.protocols.tools import has_field
from toolmask.protocols.transcript import Transcript

_VERSION, _BEDROCK_VERSION = "2023-06-01", "bedrock-2023-05-31"
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
# Bedrock refuses a beta that it does not know, and many of Anthropic's concern only its own API.
_BEDROCK_BETAS = (
    *("compact-", "computer-use-", "context-1m-", "context-management-", "effort-"),
    *("fine-grained-tool-streaming-", "interleaved-thinking-", "mid-conversation-", "output-128k-"),
    *("thinking-binding-", "token-efficient-tools-", "tool-examples-", "tool-search-tool-"),
)


class Messages(Protocol):
    name = family = "messages"
    origin = "claude"
    ping: Frame | None = typed_frame("ping")
    header_prefixes: tuple[str, ...] = ("anthropic-", "user-agent", "x-app", "x-claude-code-")

    usage = staticmethod(replies.decode_usage)
    decode_tools = staticmethod(requests.decode_tools)
    encode_tools = staticmethod(requests.blocks)
    decode_request = staticmethod(requests.decode)
    encode_request = staticmethod(requests.encode)
    decode_reply = staticmethod(replies.decode)
    reader = replies.MessagesReader
    writer = replies.MessagesWriter
    splicer = stream.MessagesSplicer
    appender = MessagesAppender()

    def conversation(self, body: Json) -> Conversation:
        return read_conversation(given(body, "messages", list), body.get("system"))

    def transcript(self, body: Json) -> Transcript:
        return Transcript.of(body.get("system"), body["messages"])

    def tools(self, body: Json) -> list[Any]:
        return given(body, "tools", list)

    def chosen_tools(self, body: Json) -> list[str]:
        return [name] if (name := requests.choice(body)[1]) else []

    def forces_call(self, body: Json) -> bool:
        return requests.choice(body)[0] == "any"

    def wants_json(self, body: Json) -> bool:
        return bool(requests.output_format(body))

    def has_signed_thinking(self, body: Json) -> bool:
        blocks = (block for message in body["messages"] for block in blocks_of(message))
        return any(
            is_claudes(b.get("signature")) or b.get("type") == "redacted_thinking" for b in blocks
        )

    def thinking(self, body: Json) -> Thinking:
        return asked_thinking(body)

    def signatures(self, message: Json) -> Iterable[object]:
        thoughts = (block for block in blocks_of(message) if block.get("type") in THINKING)
        return (block.get("signature") or block.get("data") for block in thoughts)

    def joined(self, replies: Sequence[RoundReply], model: str, body: Json) -> Json:
        kept = (
            without_calls(reply["content"], lambda block: block.get("type") == "tool_use", left_out)
            for reply, left_out in replies
        )
        return replies[-1][0] | {"content": [block for blocks in kept for block in blocks]}

    def joined_usage(self, usages: Sequence[Json], streams: bool) -> Json:
        calls = [
            each for usage in usages for each in usage.get("iterations") or [_iteration(usage)]
        ]
        return super().joined_usage(usages, streams=False) | {"iterations": calls}

    def asks_for_summary(self, body: Json) -> bool:
        return bool(body.get("compaction"))

    def without_text(self, reply: Json) -> Json:
        return reply | {
            "content": [block for block in reply["content"] if block.get("type") != "text"]
        }

    def reason_to_leave(self, body: Json) -> Reason | None:
        tools = body.get("tools")
        changes = (
            b
            for m in body["messages"]
            if m["role"] == "system"
            for b in blocks_of(m)
            if "tool" in b
        )
        if any(changes) or _has_search(tools) or has_field(tools, "defer_loading"):
            return Reason.OWN_SEARCH
        is_run_by_service = body.get("mcp_servers") or has_field(tools, "allowed_callers")
        return Reason.NOT_REPEATABLE if is_run_by_service or body.get("thread") else None

    def definition(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def with_tools(self, body: Json, tools: list[Any]) -> Json:
        return body | {"tools": with_tool_points(tools, body["tools"])}

    def with_hint(self, body: Json, hint: str) -> Json:
        *earlier, last = body["messages"]
        if last["role"] != "user":
            return body
        content = [*blocks_of(last), {"type": "text", "text": hint}]
        return body | {"messages": [*earlier, last | {"content": content}]}

    def with_cache_points(self, body: Json, depth: CacheDepth, profile: ModelProfile) -> Json:
        own = Sections(self.tools(body), body.get("system") or [], body["messages"])
        ours = placed(own, depth, profile, _marked, point_on(body))
        return body | filled(tools=ours.tools, system=ours.system, messages=ours.messages)

    def dropping_stale_thinking(self, body: Json) -> Json:
        if changed := dropping_stale_blocks(body, self.forces_call(body)):
            return changed
        return body | {"messages": [_without_thinking(message) for message in body["messages"]]}

    def addressed(
        self, body: Json, headers: Mapping[str, str], to: Address
    ) -> tuple[Json, Mapping[str, str]]:
        own = dict(headers) if to.source is self else {}
        if to.source is not self or "anthropic_beta" in body:
            version = str(body.get("anthropic_version", own.get("anthropic-version", _VERSION)))
            own["anthropic-version"] = _VERSION if version == _BEDROCK_VERSION else version
            own |= filled(**{"anthropic-beta": ",".join(_betas(body, own))})
            body = without(body, "anthropic_beta", "anthropic_version")
        return super().addressed(body, {"anthropic-version": _VERSION} | own, to)

    def error_body(self, error: RequestError) -> Json:
        kind = _ERROR_TYPES.get(
            error.status, "api_error" if error.status >= 500 else "invalid_request_error"
        )
        return {
            "type": "error",
            "error": {"type": kind, "message": worded(error, "prompt is too long")},
        }

    def error_frame(self, error: RequestError) -> Frame:
        return Frame("error", self.error_body(error))


class Invoke(AwsErrors, Messages):
    name = "invoke"
    ping = None
    appender = MessagesAppender("tool-search-tool-2025-10-19")
    header_prefixes = ("x-amzn-bedrock-",)

    def refuses_some_beta(self, headers: Mapping[str, str]) -> bool:
        return not all(beta.startswith(_BEDROCK_BETAS) for beta in _betas({}, headers))

    def takes(self, body: object) -> bool:
        """Each maker has a body of its own for InvokeModel."""
        return isinstance(body, dict) and "anthropic_version" in body and "messages" in body

    def addressed(
        self, body: Json, headers: Mapping[str, str], to: Address
    ) -> tuple[Json, Mapping[str, str]]:
        if to.source is self:
            return body, headers
        version = headers.get("anthropic-version", _VERSION)
        is_old = version == _VERSION or to.profile.thinking in ("none", "budget")
        betas = [b for b in _betas(body, headers) if to.keeps_betas or b.startswith(_BEDROCK_BETAS)]
        body = without(with_block_point(body), "model", "stream", "anthropic_beta")
        return body | filled(
            anthropic_version=_BEDROCK_VERSION if is_old else version, anthropic_beta=betas
        ), {}


def _iteration(usage: Json) -> Json:
    """One model call, as an entry of `iterations`."""
    kinds = ("input", "cache_creation_input", "cache_read_input", "output")
    counts = {f"{kind}_tokens": usage.get(f"{kind}_tokens") or 0 for kind in kinds}
    return {"type": "message", **counts, **filled(cache_creation=usage.get("cache_creation"))}


def _marked(content: Any, _: bool) -> list[Json] | None:
    return marked(content)


def _has_search(tools: object) -> bool:
    """Claude Code's is a tool of its own, and comes before anything is deferred."""
    listed = (tool for tool, _ in objects(tools, "tools"))
    return any("tool_search" in str(t.get("type")) or t.get("name") == "ToolSearch" for t in listed)


def _betas(body: Json, headers: Mapping[str, str]) -> list[str]:
    listed = (
        *headers.get("anthropic-beta", "").split(","),
        *strings(body.get("anthropic_beta"), "anthropic_beta"),
    )
    return [*dict.fromkeys(filter(None, map(str.strip, listed)))]


def _without_thinking(message: Json) -> Json:
    kept = [block for block in blocks_of(message) if block.get("type") not in THINKING]
    return message | {"content": kept or "(empty)"}


MESSAGES, INVOKE = Messages(), Invoke()
