"""One span of a trace, in any of its JSON forms, and the model call that it may hold."""

import re
from dataclasses import dataclass, field
from typing import Any

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.shapes import given, objects, parse_json
from toolmask.logs.parsed import Parsed, exchange, first, seconds
from toolmask.protocols.dialects import decoded, event_message, flattened_message

_MESSAGE_EVENT = re.compile(r"gen_ai\.(?:(system|user|assistant|tool)\.message|choice)")
_KIND_KEYS = ("openinference.span.kind", "langfuse.observation.type", "gen_ai.operation.name")
_KINDS = {"llm": "model", "chat": "model", "generation": "model", "generate_content": "model"}
_KINDS |= {"text_completion": "model", "execute_tool": "tool", "invoke_agent": "agent"}
_MODEL_KEYS = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name")
_MOST_LEVELS = 12


@dataclass(slots=True)
class Span:
    trace: str
    id: str
    parent: str
    at: float
    attributes: Json
    source: str
    events: list[tuple[str, Json]] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """model, tool or agent; another word; or empty, if it does not say."""
        named = str(first(self.attributes, *_KIND_KEYS) or "").lower()
        return _KINDS.get(named, named)

    @property
    def size(self) -> int:
        return len(str(self.attributes)) + len(str(self.events)) + 500

    def join(self, other: "Span") -> None:
        """CloudWatch keeps a span's messages apart from it, as log records."""
        self.attributes |= other.attributes
        self.events += [event for event in other.events if event not in self.events]
        self.parent = self.parent or other.parent
        self.at = min(self.at or other.at, other.at or self.at)


def read_span(record: Json, source: str) -> Span | None:
    """A log record of a span counts as that span, with one event."""
    ids = record | context if isinstance(context := record.get("context"), dict) else record
    trace = first(ids, "trace_id", "traceId", "context.trace_id")
    own = first(ids, "span_id", "spanId", "context.span_id")
    if not (trace and own):
        return None
    parent = first(record, "parent_span_id", "parentSpanId", "parent_id") or ""
    time = first(record, "start_time", "startTimeUnixNano", "timeUnixNano", "timestamp")
    span = Span(str(trace), str(own), str(parent), seconds(time), _attributes(record), source)
    events = [event for event, _ in objects(first(record, "events", "span_events"), "events")]
    for event in [record] if "body" in record else events:
        fields, body = _attributes(event), decoded(_value(event.get("body")))
        name = first(fields | event, "event.name", "eventName", "event_name", "name") or ""
        span.attributes |= {key: fields[key] for key in fields if key.startswith("gen_ai.")}
        span.events.append((str(name), fields | body if isinstance(body, dict) else fields))
    return span


def _attributes(record: Json) -> Json:
    """Gives each attribute under its whole dotted name."""
    if isinstance(listed := record.get("attributes"), list):
        return _pairs(listed)
    columns = {key[11:]: value for key, value in record.items() if key.startswith("attributes.")}
    return _dotted(given(record, "attributes", dict) | columns)


def _dotted(fields: Json, prefix: str = "") -> Json:
    flat: Json = {}
    for key, value in fields.items():
        is_group = isinstance(value, dict) and not (prefix + key).endswith(("message", "arguments"))
        flat |= _dotted(value, f"{prefix}{key}.") if is_group else {prefix + key: value}
    return {key: value for key, value in flat.items() if value is not None}


def _pairs(listed: Any) -> Json:
    return {
        str(pair.get("key")): _value(pair.get("value")) for pair, _ in objects(listed, "attributes")
    }


def _value(value: Any) -> Any:
    """OTLP wraps each in an object that names its type."""
    if not (isinstance(value, dict) and len(value) == 1):
        return value
    ((kind, inner),) = value.items()
    if kind in ("arrayValue", "array_value", "kvlistValue", "kvlist_value") and isinstance(
        inner, dict
    ):
        values = given(inner, "values", list)
        return [*map(_value, values)] if kind.startswith("array") else _pairs(values)
    return inner if kind.endswith(("Value", "_value")) else value


def model_call(span: Span, inherited: Json) -> Parsed | None:
    """Reads a span's messages, if any. `inherited` has the attributes of the agent above it."""
    own = span.attributes
    if not (found := _bodies(span)):
        return None
    request, response = found
    if isinstance(request, list):
        request = {"messages": request, **_setting(inherited | own, request)}
    usage = decoded(own.get("langfuse.observation.usage_details")) or own
    model = first(own, *_MODEL_KEYS, "langfuse.observation.model.name")
    return exchange(request, response or {}, span.at, model, usage)


def _bodies(span: Span) -> tuple[Any, Any] | None:
    own = span.attributes
    for asked, answered in (
        ("gen_ai.input.messages", "gen_ai.output.messages"),
        ("gcp.vertex.agent.llm_request", "gcp.vertex.agent.llm_response"),
        ("langfuse.observation.input", "langfuse.observation.output"),
    ):
        if request := _whole(own, asked):
            return request, _whole(own, answered)
    for asked, answered in (
        ("llm.input_messages", "llm.output_messages"),
        ("gen_ai.prompt", "gen_ai.completion"),
    ):
        messages, said = (
            [*map(flattened_message, _numbered(own, key))] for key in (asked, answered)
        )
        if messages or said:
            return messages or [{"role": "user", "content": str(own.get("input.value", ""))}], said
    return _from_events(span.events)


def _whole(own: Json, key: str) -> Any:
    """Exporters cut long attributes, and cut JSON must not be taken for a user's words."""
    value = own.get(key)
    is_json = isinstance(value, str) and value.startswith(('[{"', '{"'))
    try:
        return parse_json(value, key) if isinstance(value, str) and is_json else decoded(value)
    except InputError as error:
        raise InputError(f"{key} is cut short; raise the exporter's attribute limit") from error


def _from_events(events: list[tuple[str, Json]]) -> tuple[Any, Any] | None:
    messages, said = list[Json](), list[Json]()
    for name, fields in events:
        if found := _MESSAGE_EVENT.fullmatch(name):
            (messages if found[1] else said).append(event_message(found[1] or "assistant", fields))
        for side, read in (("input", messages), ("output", said)):  # As AWS's distribution logs.
            listed = fields[side].get("messages") if isinstance(fields.get(side), dict) else None
            for message, _ in objects(listed, side):
                inner = message["content"] if isinstance(message.get("content"), dict) else message
                read.append(event_message(str(message.get("role")), inner))
    return (messages, said[:1]) if any(m["role"] == "user" for m in messages) else None


def _setting(own: Json, messages: list[Any]) -> Json:
    tools = _whole(own, "gen_ai.tool.definitions") or [
        *(
            decoded(given(each, "tool", dict).get("json_schema"))
            for each in _numbered(own, "llm.tools")
        ),
        *(
            each | {"parameters": decoded(each.get("parameters") or each.get("input_schema"))}
            for each in _numbered(own, "llm.request.functions")
        ),
    ]
    system = decoded(first(own, "gen_ai.system_instructions", "system_prompt"))
    if isinstance(system, list):
        system = "\n".join(
            str(first(p, "content", "text") or "") for p, _ in objects(system, "system")
        )
    has_own = any(isinstance(each, dict) and each.get("role") == "system" for each in messages)
    return {"tools": tools, "system": system if isinstance(system, str) and not has_own else None}


def _numbered(attributes: Json, prefix: str) -> list[Json]:
    """`prefix.0.role` and the like, as a list of objects."""
    if isinstance(listed := attributes.get(prefix), list):  # As Phoenix exports them.
        attributes = _spread(listed, prefix)
    tree: Json = {}
    for key, value in attributes.items():
        if key.startswith(f"{prefix}."):
            *path, last = key[len(prefix) + 1 :].split(".", _MOST_LEVELS)
            node = tree
            for part in path:
                node = node[part] if isinstance(node.get(part), dict) else _made(node, part)
            node[last] = value
    nested = _listed({key: value for key, value in tree.items() if key.isdecimal()})
    return [entry for entry, _ in objects(nested or None, prefix)]


def _made(node: Json, key: str) -> Json:
    node[key] = (inner := dict[str, Any]())
    return inner


def _spread(value: Any, prefix: str) -> Json:
    if not isinstance(value, dict | list) or prefix.endswith(("json_schema", "arguments")):
        return {prefix: value}
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, inner in entries for k, v in _spread(inner, f"{prefix}.{key}").items()}


def _listed(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() and len(key) < 9 for key in node):
        return [_listed(node[key]) for key in sorted(node, key=int)]
    return {key: _listed(value) for key, value in node.items()}
