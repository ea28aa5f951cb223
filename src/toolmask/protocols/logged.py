"""A request and its response as a log has them, in whichever protocol."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from toolmask.core.conversation import Conversation, Message
from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.messages import Call
from toolmask.core.shapes import expect, given, objects, typed
from toolmask.protocols.converse.view import CONVERSE
from toolmask.protocols.messages.replies import assembled_message
from toolmask.protocols.reading import read_conversation


def is_request(record: object) -> bool:
    return isinstance(record, dict) and "messages" in record


def read_exchange(request: Any, response: Any) -> tuple[Conversation, list[Any]]:
    """With the tools that were offered. The request may be a bare list of messages."""
    request = {"messages": request} if isinstance(request, list) else request
    if not is_request(request):
        raise InputError("no 'messages': not a conversation, an invocation log or a TaskBench plan")
    messages = [*typed(request, "messages", list), *_said(response)]
    tools = CONVERSE.tools(request) or given(request, "tools", list)
    return read_conversation(messages, request.get("system"), sized=True), tools


def _said(response: Any) -> list[Json]:
    """Nothing for a failed call."""
    if isinstance(response, list):
        events = [event for event, _ in objects(response, "the response")]
        try:
            response = assembled_message(events)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError("the response's events are not those of a stream") from error
    if not isinstance(response, dict):
        return []
    if "choices" in response:
        first = next(objects(response["choices"], "choices"), ({}, ""))[0]
        return [typed(first, "message", dict, "choices[0]")]
    if "output" in response:
        return [typed(expect(response["output"], dict, "output"), "message", dict, "output")]
    return [response] if "role" in response else []


def captured_exchange(request: Json, text: str, calls: Sequence[Call]) -> Json:
    functions = [{"name": call.name, "arguments": call.arguments} for call in calls]
    made = [{"type": "function", "function": function} for function in functions]
    return {
        "request": request,
        "response": {"role": "assistant", "content": text, "tool_calls": made},
    }


def as_chat_request(messages: Sequence[Message], tools: list[Json]) -> Json:
    """Stored answers are found by a hash of it, so it must stay the same in later releases."""
    return {"messages": [*_messages(messages)], "tools": tools}


def asking_fields(model: str, is_greedy: bool) -> Json:
    """The log says that a call is due, so the question is only which."""
    fields = {"model": model, "tool_choice": "required", "max_tokens": 1024}
    return fields | {"temperature": 0} if is_greedy else fields


def _messages(messages: Sequence[Message]) -> Iterator[Json]:
    for position, message in enumerate(messages):
        if message.calls:
            yield from _calls_and_results(message, position, messages[position + 1 :])
        elif message.role != "tool" and message.text:
            yield {"role": message.role, "content": message.text}


def _calls_and_results(said: Message, position: int, later: Sequence[Message]) -> Iterator[Json]:
    """Each call gets one result, as servers demand, even where the log has none."""
    results = [*later[: next((i for i, m in enumerate(later) if m.role != "tool"), None)]]
    calls, answers = [], []
    for index, (name, text, logged_id) in enumerate(
        zip_longest(said.calls, said.arguments, said.ids)
    ):
        call_id = f"c{position:05}{index:03}"  # Some templates insist on nine characters.
        function = {"name": name, "arguments": text or "{}"}
        calls.append({"id": call_id, "type": "function", "function": function})
        match = next((i for i, result in enumerate(results) if logged_id in result.ids), 0)
        content = results.pop(match).text if results else ""
        answers.append({"role": "tool", "tool_call_id": call_id, "content": content or "ok"})
    yield {"role": "assistant", "content": said.text or None, "tool_calls": calls}
    yield from answers
