"""Loads Claude's deferred tools with a system message."""

from collections.abc import Iterator

from toolmask.carriers.appending import Appending
from toolmask.core.messages import ToolLoad, Turn
from toolmask.core.offer import Load


class ToolAddition(Appending):
    name, next_best = "tool_addition", "tool_reference"
    protocols, defers = ("messages",), True
    betas = ("mid-conversation-tool-changes-2026-07-01",)

    def turns(self, load: Load) -> Iterator[Turn]:
        yield Turn("user", load.results)
        yield Turn("system", tuple(map(ToolLoad, load.names)))
