"""Changes the calls in a reply or a message, and leaves all around them as it is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from toolmask.core.json_data import Json
from toolmask.core.messages import Call

_HOLDERS = frozenset(("choices", "content", "message", "output", "tool_calls"))


@dataclass(frozen=True, slots=True)
class CallFormat:
    read: Callable[[Json], Call | None]
    """Reads a block, if it is a call."""
    written: Callable[[Json, Call], Json]
    """Gives a call's block with another name and other arguments."""

    def changed(self, node: Any, change: Callable[[Call], Call]) -> Any:
        """`change` meets the calls in their order."""
        if isinstance(node, list):
            return [self.changed(each, change) for each in node]
        if not isinstance(node, dict):
            return node
        if call := self.read(node):
            return node if (other := change(call)) is call else self.written(node, other)
        return node | {key: self.changed(node[key], change) for key in _HOLDERS & node.keys()}
