"""The result of selecting tools for one step."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from toolmask.core.model import Usage


class Reason(StrEnum):
    """Why a list is what it is. All but the first mean that every tool is shown."""

    SHORTLIST = "shortlist"
    SMALL_CATALOG = "small catalog"
    UNFAMILIAR_REQUEST = "unfamiliar request"
    UNREADABLE_TEXT = "unreadable text"
    FAILED_CALL = "failed call"
    SELECTOR_FAILED = "selector failed"
    SESSION_LOST = "session lost"
    OBSERVE = "observe"
    NO_TOOLS = "no tools"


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
    usage: Usage
    """What a Recommender model was billed for, if one was asked at this step."""
