"""Checks the calls in an answer before the client may have them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from toolmask.core.messages import Call
from toolmask.core.shapes import json_object
from toolmask.core.tool import NO_TOOLS, Tool, ToolSet
from toolmask.gateway.arguments import fits

_CALL_IN_TEXT = re.compile(r'"name"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters)"')


@dataclass(frozen=True, slots=True)
class CallGuard:
    """Says which calls must not reach the client unchecked."""

    tools: ToolSet = NO_TOOLS
    finder: str | None = None
    """This is the name of `find_tools`, if that is in the list."""
    checked: Collection[str] = ()
    """Hidden tools, and strict ones that the model service does not enforce."""
    checks_all: bool = False
    """Whether a malformed call would be tried again."""
    holds_text: bool = False
    """Whether a second attempt could not continue the text, as when it must be one JSON value."""
    appends: bool = False
    follows_search: bool = False
    """Whether the answer goes on from an earlier call's."""
    dispatcher: str | None = None
    """A call that still has this name once it has been read is of no use."""
    lenient: Collection[str] = ()
    """Tools whose arguments need not fit, if the model has been told and keeps to them."""
    allowed: Collection[str] | None = None
    """The only tools that may be called, if the service does not see to that."""

    @property
    def is_active(self) -> bool:
        return bool(self.finder or self.checked or self.checks_all)

    def suspects(self, name: str) -> bool:
        is_listed = not name or name in (self.finder, self.dispatcher) or name in self.checked
        return self.checks_all or self.bars(name) or (self.is_active and is_listed)

    def bars(self, name: str) -> bool:
        return self.allowed is not None and name not in self.allowed

    def refuses(self, call: Call) -> bool:
        if self.bars(call.name):
            return True
        if call.name in self.checked:
            return not _fits(call, self.tools.by_name[call.name])
        return call.name in (self.finder, self.dispatcher)

    def yields_to(self, call: Call) -> bool:
        is_allowed = call.name in self.lenient and not self.bars(call.name)
        return is_allowed and bool(json_object(call.arguments))

    def is_malformed(self, calls: Sequence[Call], text: str) -> bool:
        """No tool's name, arguments that do not fit, or a call that was written as text."""
        tools = self.tools.by_name
        if not calls:
            return any(name in tools for name in _CALL_IN_TEXT.findall(text))
        return not all(c.name in tools and _fits(c, tools[c.name]) for c in calls)


def _fits(call: Call, tool: Tool) -> bool:
    return tool.takes_text or fits(call.arguments, tool.schema)
