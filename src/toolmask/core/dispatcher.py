"""`call_tool`, through which a model calls a tool whose definition it has only as text.

Stored layouts are replayed with these words, so a change of them voids signed reasoning.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from toolmask.core.json_data import Json, filled
from toolmask.core.messages import Call, Definition
from toolmask.core.shapes import json_object
from toolmask.core.tool import Names

DISPATCHER = "call_tool"
DISPATCHER_TOKENS = 110
_ARGUMENTS = ("arguments", "args", "parameters", "input")
_DEEPEST, _LONGEST_KEPT = 3, 2000


@dataclass(frozen=True, slots=True)
class Written:
    """How the model wrote a call, where that is not how `Dispatcher.replayed` would."""

    name: str
    mark: str = ""
    """A short hash of the tool's arguments. It is empty if the tool was called by its own name."""
    arguments: str = ""
    """Those of the dispatcher."""


@dataclass(frozen=True, slots=True)
class Dispatcher:
    """Its calls and names are as the upstream has them."""

    name: str
    takes_text: bool = False
    """The arguments are a string, for a model that would empty an object with no properties."""

    def definition(self) -> Definition:
        text = (
            "Calls a loaded tool. The definitions of those are added to messages and results, "
            "between <loaded_tools> tags. Call the tools of your own list directly."
        )
        about = "They must fit that tool's parameters."
        arguments: Json = (
            {"type": "string", "description": f"A JSON object, written out. {about}"}
            if self.takes_text
            else {"type": "object", "additionalProperties": True, "description": about}
        )
        name = {"type": "string", "description": "The loaded tool's name."}
        properties = {"name": name, "arguments": arguments}
        schema = {"type": "object", "properties": properties, "required": [*properties]}
        return Definition(self.name, text, schema)

    def note(self, loaded: Sequence[Definition], only: Names) -> str:
        """Writes what the model is told before an answer. It may call `only` these, if any."""
        fields = (
            filled(name=tool.name, description=tool.description, parameters=tool.schema)
            for tool in loaded
        )
        lines = (json.dumps(each, ensure_ascii=False, separators=(",", ":")) for each in fields)
        tools = "\n".join(["<loaded_tools>", f"Use these with {self.name}:", *lines])
        limit = f"In your next answer you may call only: {', '.join(only)}."
        return "\n".join([*[f"{tools}\n</loaded_tools>"] * bool(loaded), *[limit] * bool(only)])

    def read(self, call: Call, schema_of: Callable[[str], Json | None]) -> Call | None:
        """Gives the call that is meant, if it can be read and names a tool that has a schema."""
        fields = json_object(call.arguments)
        for _ in range(_DEEPEST):
            if fields is None or not isinstance(name := fields.get("name"), str):
                return None
            schema = {} if name == self.name else schema_of(name)
            fields = _arguments(fields, schema or {}, is_nested=name == self.name)
            if name != self.name:
                is_read = fields is not None and schema is not None
                arguments = json.dumps(fields, ensure_ascii=False)
                return Call(call.id, name, arguments) if is_read else None
        return None

    def replayed(self, call: Call, is_listed: bool, written: Iterable[Written] = ()) -> Call:
        """Gives a call of the client's history as the model made it."""
        for each in written:
            if each.name == call.name and each.mark in ("", _mark(call)):
                return Call(call.id, self.name, each.arguments) if each.mark else call
        if is_listed:
            return call
        is_object = not self.takes_text and json_object(call.arguments) is not None
        name, text = json.dumps(call.name), call.arguments.strip() or "{}"
        arguments = text if is_object else json.dumps(text, ensure_ascii=False)
        return Call(call.id, self.name, f'{{"name": {name}, "arguments": {arguments}}}')

    def written(self, said: Call, meant: Call, is_listed: bool) -> Written | None:
        """Gives what must be kept of a call. A long one is replayed in the usual form."""
        usual = self.replayed(meant, is_listed)
        if usual.name == said.name and _mark(usual) == _mark(said):
            return None
        if said.name != self.name:
            return Written(meant.name)
        is_short = len(said.arguments) <= _LONGEST_KEPT
        return Written(meant.name, _mark(meant), said.arguments) if is_short else None


def _arguments(fields: Json, schema: Json, is_nested: bool) -> Json | None:
    """Reads the arguments, which may be a string, or stand beside the name."""
    own = schema.get("properties")
    keys = (key for key in _ARGUMENTS[1:] if not (isinstance(own, dict) and key in own))
    key = next((key for key in (_ARGUMENTS[0], *keys) if key in fields), None)
    inner = fields.get(key) if key else None
    inner = json_object(inner) if isinstance(inner, str) else {} if inner is None else inner
    beside = {name: value for name, value in fields.items() if name not in ("name", key)}
    return (inner if is_nested else beside | inner) if isinstance(inner, dict) else None


def _mark(call: Call) -> str:
    text = json.dumps(json_object(call.arguments) or call.arguments.strip("{} "), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]
