"""The result of selecting tools for one step."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from toolmask.core.model import Usage
from toolmask.core.tool import Names, ToolSet


class Reason(StrEnum):
    """Why a list is what it is. docs/selection.md and docs/cost.md explain each."""

    SHORTLIST = "shortlist"
    # A selector's reasons to show every tool.
    SMALL_CATALOG = "small catalog"
    UNFAMILIAR_REQUEST = "unfamiliar request"
    UNREADABLE_TEXT = "unreadable text"
    FAILED_CALL = "failed call"
    SELECTOR_FAILED = "selector failed"
    NEW_CATALOG = "new catalog"
    NO_TOOLS = "no tools"
    # The gateway's reasons to show every tool.
    SELECTOR_SLOW = "selector slow"
    NO_ARTIFACT = "no artifact"
    SESSION_LOST = "session lost"
    OBSERVE = "observe"
    CACHE = "cache"
    ALLOWED_TOOLS = "allowed tools"
    FALLBACK = "carrier fallback"
    CONTROL = "control"
    ALL_CHEAPER = "all tools cheaper"
    ENCODING = "encoding"
    SEVERAL_CHOICES = "several choices"
    UNREADABLE_REQUEST = "unreadable request"
    OWN_SEARCH = "own tool search"
    NOT_REPEATABLE = "not repeatable"
    # The gateway's reasons for another list.
    APPENDED = "appended"
    KEPT_LIST = "kept list"
    SIGNED_THINKING = "signed thinking"
    CAPPED = "capped"
    TRIAL = "trial"
    RECOVERY = "recovery"
    AFTER_FAILURE = "after failure"
    INDEX = "index"


@dataclass(frozen=True, slots=True)
class Selection:
    tools: list[Any]
    """The shortlist: the caller's own definitions, untouched, in the caller's order."""
    ranking: list[tuple[str, float]]
    """(name, probability) for every tool, best first."""
    reason: Reason
    names: list[str]
    """The names of the shortlist, in the caller's order."""
    offered: list[str]
    """The names of all the tools, in the caller's order."""
    tokens_offered: int
    """The size of all the definitions, at four characters of JSON to a token."""
    tokens_shown: int
    usage: Usage = field(default_factory=Usage)
    """What a Recommender model was billed for, if one was asked at this step."""
    called_for: list[str] = field(default_factory=list)
    """The conversation plainly asks for these tools of the shortlist, however they rank."""
    level: int | None = None
    """With `less-is-more`, this level of the paper answered."""
    is_calibrated: bool = False
    """Whether logs like this conversation stand behind the probabilities."""
    learned_from: int = 0
    """How many conversations' counts have corrected the ranking."""
    usual: tuple[str, ...] = ()
    """The tools that most of those conversations used."""

    @property
    def is_ranked(self) -> bool:
        """Tells whether the ranking can be trusted, even if every tool is shown."""
        return self.reason in (Reason.SHORTLIST, Reason.SMALL_CATALOG)

    @classmethod
    def unranked(
        cls, definitions: list[Any], tools: ToolSet, reason: Reason, usual: Names = ()
    ) -> "Selection":
        """Every tool, at even odds."""
        names, size = list(tools.names), tools.tokens
        return cls(definitions, [*tools.even_odds], reason, names, names, size, size, usual=usual)
