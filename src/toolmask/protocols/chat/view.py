"""Reads and patches a Chat Completions body."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.messages import Frame, Reasoning, Reply, Said
from toolmask.core.profile import ModelProfile
from toolmask.core.selection import Reason
from toolmask.core.shapes import given
from toolmask.protocols.base import Protocol, Thinking
from toolmask.protocols.caching import with_tool_points
from toolmask.protocols.chat import replies, requests, stream
from toolmask.protocols.errors import openai_error
from toolmask.protocols.reading import read_conversation
from toolmask.protocols.signatures import ID_MARK
from toolmask.protocols.tools import has_field
from toolmask.protocols.transcript import Transcript

OPENAI_HEADERS = (
    *("anthropic-beta", "chatgpt-account-id", "http-referer", "openai-beta", "originator"),
    *("session_id", "user-agent", "x-client-request-id", "x-codex-", "x-openai-", "x-title"),
)


class Chat(Protocol):
    name = family = "chat"
    origin = "chat"
    end = replies.DONE
    has_one_text = True
    header_prefixes = OPENAI_HEADERS

    usage = staticmethod(replies.decode_usage)
    decode_tools = staticmethod(requests.decode_tools)
    encode_tools = staticmethod(requests.encode_tools)
    decode_request = staticmethod(requests.decode)
    encode_request = staticmethod(requests.encode)
    decode_reply = staticmethod(replies.decode)
    reader = replies.ChatReader
    writer = replies.ChatWriter
    splicer = stream.ChatSplicer

    def conversation(self, body: Json) -> Conversation:
        return read_conversation(given(body, "messages", list))

    def transcript(self, body: Json) -> Transcript:
        return Transcript.of(None, body["messages"])

    def tools(self, body: Json) -> list[Any]:
        return given(body, "tools", list)

    def chosen_tools(self, body: Json) -> list[str]:
        return requests.chosen_tools(body)

    def is_restricted(self, body: Json) -> bool:
        return requests.allowed(body) is not None

    def forces_call(self, body: Json) -> bool:
        return requests.choice(body) == "any"

    def wants_json(self, body: Json) -> bool:
        return bool(given(body, "response_format", dict).get("type", "text") != "text")

    def has_signed_thinking(self, body: Json) -> bool:
        return any(ID_MARK in str(message.get("tool_call_id")) for message in body["messages"])

    def thinking(self, body: Json) -> Thinking:
        return effort_thinking(body.get("reasoning_effort"))

    def unrestricted(self, body: Json) -> Json:
        return body | {"tool_choice": "required" if self.forces_call(body) else "auto"}

    def loses_by_translation(self, body: Json, headers: Mapping[str, str]) -> bool:
        messages = body["messages"]
        parts = (p for m in messages if isinstance(m.get("content"), list) for p in m["content"])
        images = (part["image_url"] for part in parts if isinstance(part.get("image_url"), dict))
        has_detail = any(image.get("detail") not in (None, "auto") for image in images)
        has_speakers = any(m.get("name") and m["role"] != "tool" for m in messages)
        return bool(has_detail or has_speakers or body.get("prediction") or body.get("store"))

    def has_several_choices(self, body: Json) -> bool:
        return body.get("n") not in (None, 1)

    def reason_to_leave(self, body: Json) -> Reason | None:
        return Reason.OWN_SEARCH if has_field(body.get("tools"), "defer_loading") else None

    def definition(self, name: str, description: str, schema: Json) -> Json:
        function = {"name": name, "description": description, "parameters": schema}
        return {"type": "function", "function": function}

    def with_tools(self, body: Json, tools: list[Any]) -> Json:
        return body | {"tools": with_tool_points(tools, body["tools"])}

    def with_hint(self, body: Json, hint: str) -> Json:
        """Within the last message, since some templates allow no two in a row from the user."""
        *earlier, last = body.get("messages") or [{}]
        if last.get("role") not in ("user", "tool"):
            return body
        if isinstance(content := last.get("content") or "", list):
            content = [*content, {"type": "text", "text": hint}]
        else:
            content = f"{content}\n\n{hint}"
        return body | {"messages": [*earlier, last | {"content": content}]}

    def asking_for_usage(self, body: Json) -> Json:
        options = body.get("stream_options") or {}
        if not isinstance(options, dict) or options.get("include_usage"):
            return body
        return body | {"stream_options": options | {"include_usage": True}}

    def _own_parts(self, reply: Reply) -> Sequence[Said]:
        """Reasoning in a call's id is also given as text, and must not count twice."""
        is_carried = any(isinstance(p, Reasoning) and p.origin == "claude" for p in reply.parts)
        return [
            p
            for p in reply.parts
            if not (is_carried and isinstance(p, Reasoning) and p.origin == "chat")
        ]

    def is_only_usage(self, frame: Frame) -> bool:
        return bool(frame.data.get("usage")) and not frame.data.get("choices")

    def takes_media_in_results(self, profile: ModelProfile) -> bool:
        return False

    def error_body(self, error: RequestError) -> Json:
        return {"error": openai_error(error)}

    def error_frame(self, error: RequestError) -> Frame:
        return Frame("", self.error_body(error))


def effort_thinking(effort: object) -> Thinking:
    return "off" if effort in (None, "none") else "effort"


CHAT = Chat()
