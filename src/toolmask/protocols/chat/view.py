"""Reads and patches a Chat Completions body."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.demands import Demands, Thinking
from toolmask.core.json_data import Json, filled
from toolmask.core.messages import Call
from toolmask.core.profile import ModelProfile
from toolmask.core.selection import Reason
from toolmask.core.shapes import given
from toolmask.protocols.base import Protocol
from toolmask.protocols.caching import with_tool_points
from toolmask.protocols.calls import CallFormat
from toolmask.protocols.chat import replies, requests, stream
from toolmask.protocols.chat.weaver import ChatWeaver
from toolmask.protocols.codec import Codec
from toolmask.protocols.conversations import read_conversation
from toolmask.protocols.errors import CHAT_ERRORS
from toolmask.protocols.joiner import SEPARATOR, Joiner, RoundReply
from toolmask.protocols.signatures import ID_MARK, CarriedReasoning
from toolmask.protocols.tools import has_field
from toolmask.protocols.transcript import Transcript

OPENAI_HEADERS = (
    *("anthropic-beta", "chatgpt-account-id", "http-referer", "openai-beta", "originator"),
    *("session_id", "user-agent", "x-client-request-id", "x-codex-", "x-openai-", "x-title"),
)


class _ChatJoiner(Joiner):
    def joined(self, replies: Sequence[RoundReply]) -> Json:
        carried, calls = CarriedReasoning(), []
        messages = [reply["choices"][0]["message"] for reply, _ in replies]
        for message, (_, left_out) in zip(messages, replies, strict=True):
            for place, call in enumerate(message.get("tool_calls") or ()):
                if place in left_out:
                    carried.take(call.get("id") or "")
                else:
                    calls.append(call | filled(id=carried.onto(call.get("id") or "")))
        joined = {key: value for key, value in messages[-1].items() if key != "tool_calls"}
        for name in requests.REASONING_FIELDS:
            thoughts = (each[name] for each in messages if isinstance(each.get(name), str))
            joined |= filled(**{name: "".join(thoughts)})
        if any(earlier := [self._codec.decode_reply(reply).text for reply, _ in replies[:-1]]):
            texts = *earlier, self._codec.decode_reply(replies[-1][0]).text
            joined["content"] = SEPARATOR.join(filter(None, texts))
        return _with_message(replies[-1][0], joined | filled(tool_calls=calls))

    def without_text(self, reply: Json) -> Json:
        return _with_message(reply, reply["choices"][0]["message"] | {"content": None})


def _with_message(reply: Json, message: Json) -> Json:
    return reply | {"choices": [reply["choices"][0] | {"message": message}]}


def _call_in(block: Json) -> Call | None:
    is_call = block.get("function") or block.get("custom")
    return requests.decode_call(block, "tool_calls") if is_call else None


def _with_call(block: Json, call: Call) -> Json:
    return block | {"function": {"name": call.name, "arguments": call.arguments}}


class Chat(Protocol):
    name = family = "chat"
    origin = "chat"
    end = replies.DONE
    has_one_text = True
    header_prefixes = OPENAI_HEADERS

    codec = Codec(
        *(requests.decode_tools, requests.encode_tools, requests.decode, requests.encode),
        *(replies.decode, replies.decode_usage, replies.ChatReader, replies.ChatWriter),
        stream.ChatSplicer,
    )
    joiner, errors, weaver = _ChatJoiner(codec), CHAT_ERRORS, ChatWeaver
    calls = CallFormat(_call_in, _with_call)

    def conversation(self, body: Json) -> Conversation:
        return read_conversation(given(body, "messages", list))

    def transcript(self, body: Json) -> Transcript:
        return Transcript.of(None, body["messages"])

    def tools(self, body: Json) -> list[Any]:
        return given(body, "tools", list)

    def demands(self, body: Json) -> Demands:
        return Demands(
            chosen=tuple(requests.chosen_tools(body)),
            is_restricted=requests.allowed(body) is not None,
            forces_call=requests.choice(body) == "any",
            wants_json=given(body, "response_format", dict).get("type", "text") != "text",
            has_several_choices=body.get("n") not in (None, 1),
            thinking=effort_thinking(body.get("reasoning_effort")),
            has_signed_thinking=any(
                ID_MARK in str(m.get("tool_call_id")) for m in body["messages"]
            ),
            left_alone=Reason.OWN_SEARCH if has_field(body.get("tools"), "defer_loading") else None,
        )

    def with_choice(self, body: Json, name: str) -> Json:
        unnamed = "required" if requests.choice(body) == "any" else "auto"
        named = {"type": "function", "function": {"name": name}}
        return body | {"tool_choice": named if name else unnamed}

    def loses_by_translation(self, body: Json, headers: Mapping[str, str]) -> bool:
        messages = body["messages"]
        parts = (p for m in messages if isinstance(m.get("content"), list) for p in m["content"])
        images = (part["image_url"] for part in parts if isinstance(part.get("image_url"), dict))
        has_detail = any(image.get("detail") not in (None, "auto") for image in images)
        has_speakers = any(m.get("name") and m["role"] != "tool" for m in messages)
        return bool(has_detail or has_speakers or body.get("prediction") or body.get("store"))

    def with_tools(self, body: Json, tools: list[Any]) -> Json:
        return body | {"tools": with_tool_points(tools, body["tools"])}

    def with_hint(self, body: Json, hint: str) -> Json:
        """Adds to the last message, since some templates allow no two in a row from the user."""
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

    def takes_media_in_results(self, profile: ModelProfile) -> bool:
        return False


def effort_thinking(effort: object) -> Thinking:
    return "off" if effort in (None, "none") else "effort"


CHAT = Chat()
