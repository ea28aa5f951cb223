"""What a policy knows of a step, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass

from toolmask.core.profile import ModelProfile
from toolmask.core.prompt import Prompt
from toolmask.core.selection import Reason, Selection
from toolmask.core.store import Step
from toolmask.core.tool import Names, ToolSet

FINDER_TOKENS = 90
"""What `find_tools` adds to a masked list."""
FOUND_TOOLS = 10
"""How many tools a wider list gains."""


@dataclass(frozen=True, slots=True)
class Window:
    """What a small model's context has left for tools, in that model's kind of token."""

    room: int
    sizes: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Situation:
    tools: ToolSet
    selection: Selection
    prompt: Prompt
    model: str
    profile: ModelProfile
    now: float
    required: Names = ()
    """Pinned, or named by the request's tool choice."""
    previous: Step | None = None
    """The conversation's last step, if it is known."""
    duplicate: Step | None = None
    """This very request, answered a moment ago."""
    store_failed: bool = False
    bound_thinking: bool = False
    """Whether the history holds reasoning that a change of list would void."""
    draw: float = 1.0
    """Evenly random from 0 to 1, for the control share."""
    has_several_choices: bool = False
    last_call: str | None = None
    last_call_failed: bool = False
    window: Window | None = None
    """Only for a small local model."""

    @property
    def wanted(self) -> Names:
        return self.previous.wanted if self.previous else ()

    def size(self, names: Names) -> int:
        """Of the tool list as it is sent."""
        if self.tools.is_whole(names):
            return self.tools.tokens
        return self.tools.size(names) + FINDER_TOKENS

    def best(self, count: int) -> list[str]:
        return [name for name, _ in self.selection.ranking[:count]]

    def with_next_best(self, names: Names) -> Names:
        count = len(names) + FOUND_TOOLS
        return tuple(dict.fromkeys((*names, *self.best(count))))[:count]


@dataclass(frozen=True, slots=True)
class Mask:
    names: Names
    reason: Reason
    index: Names = ()
    """Hidden tools that `find_tools` lists by name."""
