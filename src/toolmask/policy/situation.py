"""What a policy knows of a step, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass

from toolmask.core.layout import Carrier, Layout
from toolmask.core.profile import ModelProfile
from toolmask.core.prompt import Prompt
from toolmask.core.selection import Reason, Selection
from toolmask.core.store import Step
from toolmask.core.tokens import BYTES_PER_TOKEN
from toolmask.core.tool import Names, ToolSet

FINDER = "find_tools"
SEARCH_TOKENS = 120
"""What the model writes to ask for a tool, its thinking included."""
ADDITION_TOKENS = 25
"""What loading a tool adds, beside its definition."""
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
    layout: Layout | None = None
    """What had been appended by then."""
    loaded_before: Names | None = None
    """What was loaded ahead when this very prompt was answered, if that must be repeated."""
    carriers: tuple[Carrier, ...] = ()
    """Those that can be used now, the best first."""
    answers: int = 0
    """How many the history holds."""
    is_lost: bool = False
    """Whether the conversation is under way, and the store knows nothing of it."""
    is_forgotten: bool = False
    """Whether it is lost although a model wrote its last answer, as if through another replica."""
    has_new_catalog: bool = False
    is_closed: bool = False
    """Whether nothing may follow the history, as when the model is to go on with its answer."""
    is_kept_by_service: bool = False
    chosen: Names = ()
    """Named by the request's tool choice."""
    is_restricted: bool = False
    """Whether the model may call only those."""
    will_think: bool = False
    """Whether the answer is expected to hold reasoning that a change of list would void."""
    must_open_with_thinking: bool = False
    """So that no call of our own can stand at the start of the model's turn."""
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

    @property
    def is_cached(self) -> bool:
        """Whether the last step's prompt should still be in the cache."""
        last = self.previous
        is_recent = last and self.now - last.sent_at < self.profile.cache_seconds
        return bool(last and is_recent and last.model == self.model)

    def size(self, mask: "Mask") -> int:
        """Of all that the tools add to the prompt."""
        if layout := mask.layout:
            searches = sum(len(each.rounds) - 1 for each in layout.past) + max(
                len(layout.rounds) - 1, 0
            )
            added = (
                searches * SEARCH_TOKENS + (len(mask.names) - len(layout.front)) * ADDITION_TOKENS
            )
            return self.tools.size(mask.names) + _finder_size(layout) + added
        return self.list_size(mask.names)

    def list_size(self, names: Names) -> int:
        if self.tools.is_whole(names):
            return self.tools.tokens
        return self.tools.size(names) + FINDER_TOKENS

    def shared_size(self, mask: "Mask") -> int:
        """Of the part that comes before the system prompt."""
        if layout := mask.layout:
            return self.tools.size(self.tools.known(layout.front)) + _finder_size(layout)
        return self.size(mask)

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
    layout: Layout | None = None
    """If the tools are loaded by appending."""
    has_finder: bool = True


def finder_name(tools: ToolSet) -> str:
    """A name that is none of the caller's own."""
    name = FINDER
    while name in tools.by_name:
        name += "_2"
    return name


def _finder_size(layout: Layout) -> int:
    return 2 * FINDER_TOKENS + len(layout.index) // BYTES_PER_TOKEN
