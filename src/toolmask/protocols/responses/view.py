"""Reads and patches a Responses body."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.messages import Frame
from toolmask.core.selection import Reason
from toolmask.core.shapes import given, objects
from toolmask.protocols.base import Protocol, RoundReply, Thinking, typed_frame
from toolmask.protocols.chat.view import OPENAI_HEADERS, effort_thinking
from toolmask.protocols.errors import openai_error
from toolmask.protocols.reading import read_conversation
from toolmask.protocols.renaming import qualified
from toolmask.protocols.responses import replies, requests, stream
from toolmask.protocols.responses.appending import ResponsesAppender
from toolmask.protocols.responses.namespaces import flattened, grouped
from toolmask.protocols.signatures import ID_MARK, CarriedReasoning, unpacked
from toolmask.protocols.tools import has_field
from toolmask.protocols.transcript import Transcript


class Responses(Protocol):
    name = family = "responses"
    origin = "responses"
    header_prefixes = OPENAI_HEADERS

    usage = staticmethod(replies.decode_usage)
    decode_tools = staticmethod(requests.decode_tools)
    encode_tools = staticmethod(requests.encode_tools)
    decode_request = staticmethod(requests.decode)
    encode_request = staticmethod(requests.encode)
    decode_reply = staticmethod(replies.decode)
    reader = replies.ResponsesReader
    writer = replies.ResponsesWriter
    splicer = stream.ResponsesSplicer
    appender = ResponsesAppender()
    history_field = "input"

    def conversation(self, body: Json) -> Conversation:
        logged = self.as_logged(body)
        return read_conversation(logged["messages"], logged["system"])

    def as_logged(self, body: Json) -> Json:
        messages: list[Json] = []
        for item, where in objects(requests.items(body), "input"):
            if (role := requests.role_of(item)) != "assistant":
                content = item.get("output" if role == "tool" else "content")
                content = content if isinstance(content, str | list) else ""
                messages.append({"role": role, "content": content, "id": item.get("call_id", "")})
                continue
            if not messages or messages[-1]["role"] != "assistant":  # Its items are one answer.
                messages.append({"role": "assistant", "content": []})
            messages[-1]["content"] += _said(item, where)
        return {
            "system": body.get("instructions"),
            "messages": messages or [{"role": "user"}],
            "tools": self.tools(body),
        }

    def transcript(self, body: Json) -> Transcript:
        listed = requests.items(body)
        return Transcript.of(body.get("instructions"), listed, [*map(requests.role_of, listed)])

    def tools(self, body: Json) -> list[Any]:
        return flattened(given(body, "tools", list))

    def chosen_tools(self, body: Json) -> list[str]:
        return requests.chosen_tools(body)

    def is_restricted(self, body: Json) -> bool:
        return requests.allowed(body) is not None

    def forces_call(self, body: Json) -> bool:
        return requests.choice(body) == "any"

    def wants_json(self, body: Json) -> bool:
        return bool(given(given(body, "text", dict), "format", dict).get("type", "text") != "text")

    def has_signed_thinking(self, body: Json) -> bool:
        return any(map(_is_claudes, requests.items(body)))

    def thinking(self, body: Json) -> Thinking:
        return effort_thinking(given(body, "reasoning", dict).get("effort"))

    def unrestricted(self, body: Json) -> Json:
        return body | {"tool_choice": "required" if self.forces_call(body) else "auto"}

    def is_closed(self, body: Json) -> bool:
        return any(item.get("type") == "compaction_trigger" for item in requests.items(body)[-1:])

    def dropping_stale_thinking(self, body: Json) -> Json:
        """Reasoning with no id is not tied to the item after it, which may be a lost search."""
        items = [
            {k: v for k, v in item.items() if k != "id"}
            if item.get("type") == "reasoning"
            else item
            for item in requests.items(body)
            if item.get("type") != "reasoning" or item.get("encrypted_content")
        ]
        return body | {"input": items}

    def continued_id(self, body: Json) -> str:
        return given(body, "previous_response_id", str)

    def continuing(self, body: Json, answer_id: str) -> Json:
        return body | {"previous_response_id": answer_id}

    def signatures(self, message: Json) -> Iterable[object]:
        return [message.get("encrypted_content")]

    def joined(self, replies: Sequence[RoundReply], model: str, body: Json) -> Json:
        carried, kept = CarriedReasoning(), []
        for reply, left_out in replies:
            places = count()
            for item in reply["output"]:
                if item.get("type") not in requests.CALLS:
                    kept.append(item)
                elif next(places) in left_out:
                    carried.take(item["call_id"])
                else:
                    kept.append(item | {"call_id": carried.onto(item["call_id"])})
        return replies[-1][0] | {"output": kept}

    def without_text(self, reply: Json) -> Json:
        return reply | {
            "output": [item for item in reply["output"] if item.get("type") != "message"]
        }

    def keeps_answers(self, body: Json) -> bool:
        return body.get("store") is not False

    def reason_to_leave(self, body: Json) -> Reason | None:
        tools = self.tools(body)
        kinds = _kinds(tools) | _kinds(requests.items(body))
        if kinds & {"tool_search", "additional_tools"} or has_field(tools, "defer_loading"):
            return Reason.OWN_SEARCH
        is_stateful = any(map(body.get, ("background", "conversation")))
        return Reason.NOT_REPEATABLE if is_stateful or kinds & {"mcp", "item_reference"} else None

    def definition(self, name: str, description: str, schema: Json) -> Json:
        return {
            "type": "function",
            "name": name,
            "description": description,
            "parameters": schema,
            "strict": False,
        }

    def with_tools(self, body: Json, tools: list[Any]) -> Json:
        return body | {"tools": grouped(tools, body)}

    def with_hint(self, body: Json, hint: str) -> Json:
        return body | {"input": [*requests.items(body), {"role": "user", "content": hint}]}

    def with_own_fields(self, reply: Json, body: Json) -> Json:
        return reply | {
            name: body[name] for name in ("tools", "tool_choice") if name in reply and name in body
        }

    def with_own_frame(self, frame: Frame, body: Json) -> Frame:
        reply = frame.data.get("response")
        return frame.changed(response=self.with_own_fields(reply, body)) if reply else frame

    def error_body(self, error: RequestError) -> Json:
        return {"error": openai_error(error)}

    def error_frame(self, error: RequestError) -> Frame:
        """OpenAI's SDK raises only on `error`, and its event has the same fields at the top."""
        fields = openai_error(error)
        own = {name: fields[name] for name in ("code", "message", "param")}
        return typed_frame("error", sequence_number=0, error=fields, **own)


def _kinds(entries: list[Any]) -> frozenset[str]:
    return frozenset(str(entry.get("type")) for entry, _ in objects(entries, "tools"))


def _said(item: Json, where: str) -> Iterator[Json]:
    """As blocks that `read_conversation` knows."""
    if item.get("type") in requests.CALLS:
        call = requests.decode_call(item, where)
        name = qualified(call.namespace, call.name)
        yield {"type": "tool_use", "id": call.id, "name": name, "input": call.arguments}
    elif "role" in item:
        is_plain = isinstance(content := item.get("content"), str)
        yield from [{"text": content}] if is_plain else given(item, "content", list, where)


def _is_claudes(item: Json) -> bool:
    reasoning = unpacked(str(item.get("encrypted_content")))
    return reasoning.origin == "claude" if reasoning else ID_MARK in str(item.get("call_id"))


RESPONSES = Responses()
