"""What a carrier makes of one model call. It is neutral: each protocol writes it in its own way."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from toolmask.core.layout import Layout
from toolmask.core.messages import Definition, Result, Turn
from toolmask.core.tool import Names


@dataclass(frozen=True, slots=True)
class Load:
    """Holds what is due before one round of an answer. Its names are the upstream's."""

    names: Names
    """The tools to load."""
    results: tuple[Result, ...]
    """The results of the searches in the round before."""
    finder: str
    place: str
    """Tells this load from the conversation's others, and is the same in every later request."""


@dataclass(frozen=True, slots=True)
class Additions:
    """The searches and loads that are woven into the client's history."""

    layout: Layout
    turns: Callable[[Load], Iterable[Turn]]
    defers: bool = False
    """The tools that are not listed are sent all the same, for the service to leave out."""
    betas: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Offer:
    """How one model call shows the tools. The default leaves the client's request as it is."""

    listed: Names | None = None
    finder: Definition | None = None
    finder_leads: bool = False
    """It stands first in the list, where the tools after it do not void its cache."""
    additions: Additions | None = None
    checked: Collection[str] = ()
    """The tools whose arguments the model could only guess, so that its calls must be checked."""
    allowed: Names | None = None
    """The only tools that may be called, if the gateway sees to that in place of the service."""
    is_trial: bool = False
    """Unless the model searches, its answer is thrown away. So none of it may go out."""
    forced: str = ""
    """The tool that the tool choice is then to name."""
    hint: str = ""


AS_SENT = Offer()
