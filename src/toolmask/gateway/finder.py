"""`find_tools`, the way out of a masked list, and the check of calls that the model got past it."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from toolmask.core.messages import Call
from toolmask.core.tool import NO_TOOLS, Tool, ToolSet
from toolmask.gateway.arguments import fits

FINDER = "find_tools"
DESCRIPTION = (
    "More tools exist than are listed. If none of those listed fits what you need to do, "
    "call this, alone, before you give up or use a poor substitute."
)
SCHEMA = {
    "type": "object",
    "properties": {"need": {"type": "string", "description": "What the tool should do."}},
    "required": ["need"],
}
_CALL_IN_TEXT = re.compile(r'"name"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters)"')


def description(index: Sequence[str]) -> str:
    return f"{DESCRIPTION} It can fetch: {', '.join(index)}." if index else DESCRIPTION


def finder_name(tools: ToolSet) -> str:
    """A name that is none of the caller's own."""
    name = FINDER
    while name in tools.by_name:
        name += "_2"
    return name


@dataclass(frozen=True, slots=True)
class Guard:
    """Which calls must not reach the client unchecked."""

    tools: ToolSet = NO_TOOLS
    finder: str | None = None
    """Its name, if it is in the list."""
    checked: Collection[str] = ()
    """Hidden tools, and strict ones that the model service does not enforce."""
    checks_all: bool = False
    """Whether a malformed call would be tried again."""
    holds_text: bool = False
    """Whether the text must be one JSON value, which a second attempt could not continue."""

    @property
    def is_active(self) -> bool:
        return bool(self.finder or self.checked or self.checks_all)

    def suspects(self, name: str) -> bool:
        is_listed = not name or name == self.finder or name in self.checked
        return self.checks_all or (self.is_active and is_listed)

    def refuses(self, call: Call) -> bool:
        if call.name in self.checked:
            return not _fits(call, self.tools.by_name[call.name])
        return call.name == self.finder

    def is_malformed(self, calls: Sequence[Call], text: str) -> bool:
        """No tool's name, arguments that do not fit, or a call that was written as text."""
        tools = self.tools.by_name
        if not calls:
            return any(name in tools for name in _CALL_IN_TEXT.findall(text))
        return not all(c.name in tools and _fits(c, tools[c.name]) for c in calls)

    def needs(self, calls: Sequence[Call]) -> list[str]:
        return [_need(call.arguments) for call in calls if call.name == self.finder]


def _need(arguments: str) -> str:
    try:
        return str(json.loads(arguments)["need"])
    except (LookupError, RecursionError, TypeError, ValueError):
        return arguments


def _fits(call: Call, tool: Tool) -> bool:
    return tool.takes_text or fits(call.arguments, tool.schema)
