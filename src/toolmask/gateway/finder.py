"""`find_tools`, the way out of a masked list, and the check of calls that the model got past it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from toolmask.core.layout import Layout
from toolmask.core.messages import Call, Definition
from toolmask.core.shapes import json_object
from toolmask.core.tool import NO_TOOLS, Tool, ToolSet
from toolmask.gateway.arguments import fits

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


def loader(layout: Layout) -> Definition:
    """Stored layouts are replayed with these words, so a change of them voids reasoning."""
    text = (
        "More tools exist than are loaded. Before you give up or use a poor substitute, load those "
        "that you need by their names, or search by saying what you need. A tool that you can "
        f"already see needs no loading. The tools: {layout.index}"
    )
    names = {"type": "array", "items": {"type": "string"}, "description": "Tools to load."}
    need = {"type": "string", "description": "What the tool should do, if no name fits."}
    return Definition(
        layout.finder, text, {"type": "object", "properties": {"names": names, "need": need}}
    )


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
    appends: bool = False
    allowed: Collection[str] | None = None
    """The only tools that may be called, if the service does not see to that."""

    @property
    def is_active(self) -> bool:
        return bool(self.finder or self.checked or self.checks_all)

    def suspects(self, name: str) -> bool:
        is_listed = not name or name == self.finder or name in self.checked
        return self.checks_all or self.bars(name) or (self.is_active and is_listed)

    def bars(self, name: str) -> bool:
        return self.allowed is not None and name not in self.allowed

    def refuses(self, call: Call) -> bool:
        if self.bars(call.name):
            return True
        if call.name in self.checked:
            return not _fits(call, self.tools.by_name[call.name])
        return call.name == self.finder

    def is_malformed(self, calls: Sequence[Call], text: str) -> bool:
        """No tool's name, arguments that do not fit, or a call that was written as text."""
        tools = self.tools.by_name
        if not calls:
            return any(name in tools for name in _CALL_IN_TEXT.findall(text))
        return not all(c.name in tools and _fits(c, tools[c.name]) for c in calls)


def asked_for(search: Call) -> tuple[list[str], str]:
    """The names, and the need. A small model may write its need without any JSON."""
    if (fields := json_object(search.arguments)) is None:
        return [], search.arguments
    names = fields.get("names") or []
    return [str(name) for name in (names if isinstance(names, list) else [names])], str(
        fields.get("need") or ""
    )


def _fits(call: Call, tool: Tool) -> bool:
    return tool.takes_text or fits(call.arguments, tool.schema)
