"""The kinds of log record, each read into a conversation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from toolmask.core.conversation import Conversation, Message
from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.logged import CAPTURE_FORMAT
from toolmask.core.shapes import expect, objects, optional, parse_json, quoted
from toolmask.core.tokens import tokens
from toolmask.protocols.logged import is_request, read_exchange

SideFile = Callable[[str], str]


@dataclass(frozen=True, slots=True)
class Parsed:
    conversation: Conversation
    tools: list[Any]
    is_one_call: bool
    """A record of one model call, whose history other records hold too."""
    masked: bool = False


def parse_record(record: Any, side_file: SideFile) -> Parsed:
    if isinstance(record, list):
        return _exchange(record, None)
    record = expect(record, dict, "a record")
    if record.get("schemaType") == "ModelInvocationLog":
        return _exchange(
            _body(record, "input", side_file), _body(record, "output", side_file) or {}
        )
    if (version := record.get("toolmask_capture")) is not None:
        if version != CAPTURE_FORMAT:
            raise InputError(f"a capture of format {quoted(version)}; upgrade toolmask to read it")
        step = _exchange(record.get("request"), record.get("response"))
        return replace(step, masked=bool(record.get("masked")))
    if "task_nodes" in record or "tool_nodes" in record:
        return _plan(record)
    request = record if is_request(record) else record.get("request")
    return _exchange(request, record.get("response"))


def _body(record: Json, side: str, side_file: SideFile) -> Any:
    part = optional(record.get(side), dict, side)
    if url := optional(part.get(f"{side}BodyS3Path"), str, f"{side}BodyS3Path"):
        return parse_json(side_file(url), url)
    return part.get(f"{side}BodyJson")


def _exchange(request: Any, response: Any) -> Parsed:
    return Parsed(*read_exchange(request, response), is_one_call=response is not None)


def _plan(record: Json) -> Parsed:
    def listed(*keys: str) -> list[tuple[Json, str]]:
        key = next((key for key in keys if key in record), keys[0])
        value = record.get(key)  # TaskBench's table form holds its lists as JSON text.
        return [*objects(parse_json(value, key) if isinstance(value, str) else value, key)]

    request = expect(record.get("user_request", record.get("instruction")), str, "user_request")
    nodes = listed("task_nodes", "tool_nodes")
    waiting = [expect(node.get("task"), str, f"{where}.task") for node, where in nodes]
    links = [
        (link.get("source"), link.get("target")) for link, _ in listed("task_links", "tool_links")
    ]
    messages = [Message("user", request.strip(), tokens=tokens(compact_json(request)))]
    while waiting:  # In the listed order, except where a link says that a tool needs a later one.
        blocked = [target for source, target in links if source != target and source in waiting]
        name = next((name for name in waiting if name not in blocked), waiting[0])
        waiting.remove(name)
        messages += [Message("assistant", calls=(name,)), Message("tool")]
    return Parsed(Conversation(tuple(messages)), [], is_one_call=False)
