"""What an operator can set about the list that a model gets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase

from toolmask.carriers.finder import FINDER
from toolmask.core.tool import Names, ToolSet


class Policy(StrEnum):
    CHEAPEST = "cheapest"
    EVERY_STEP = "every-step"
    OBSERVE = "observe"
    CACHE = "cache"

    @property
    def shows_all(self) -> bool:
        return self in (Policy.OBSERVE, Policy.CACHE)


class Loading(StrEnum):
    AUTO = "auto"
    APPEND = "append"
    REPLACE = "replace"


class Encoding(StrEnum):
    """The ways of the DTDR paper to put a selection in the prompt."""

    HARD = "hard"
    WEIGHTED_HARD = "weighted-hard"
    SOFT = "soft"
    WEIGHTED_SOFT = "weighted-soft"
    DEMONSTRATIONS = "demonstrations"
    NONE = "none"

    @property
    def hides_tools(self) -> bool:
        return self in (Encoding.HARD, Encoding.WEIGHTED_HARD)


@dataclass(frozen=True, slots=True)
class Rules:
    policy: Policy = Policy.CHEAPEST
    control: float = 0.05
    """The share of conversations that `cheapest` leaves unmasked."""
    pin: Sequence[str] = ()
    """Patterns of the tools that are always shown."""
    encoding: Encoding = Encoding.HARD
    max_tools: int | None = None
    max_context_tokens: int | None = None
    edge: bool = False
    """Whether `every-step` serves a small local model."""
    min_probability: float = 0.1
    """A tool on such a model's list needs this chance. The value is the DTDR paper's."""
    # Stored answers of `eval` are found by a hash of the repr, and these do not bear on them.
    loading: Loading = field(default=Loading.AUTO, repr=False)
    wait_tokens: int = field(default=5000, repr=False)
    """What the wait for one more model call is worth, in input tokens."""

    @property
    def has_cap(self) -> bool:
        return bool(self.max_tools or self.max_context_tokens)

    def pinned(self, tools: ToolSet) -> Names:
        return tools.in_order(
            n for pattern in self.pin for n in tools.names if fnmatchcase(n, pattern)
        )

    def required(self, tools: ToolSet, chosen: Names) -> Names:
        """A caller's own find_tools is how its model reaches for more, so it is never hidden."""
        return tools.in_order(chosen, self.pinned(tools), [FINDER])
