"""The state of a request between its model calls, how a call can end, and what can follow."""

from dataclasses import dataclass
from typing import Literal

from toolmask.core.dispatcher import Written
from toolmask.core.errors import Fault
from toolmask.core.layout import Block
from toolmask.core.situation import Mask, Situation
from toolmask.core.tool import Names

MOST_CALLS = 4
Fallback = Literal["unfit", "refused", "ignored", "spent", "misused"]


@dataclass(frozen=True, slots=True)
class State:
    """Holds all that is known of a request before one of its model calls."""

    situation: Situation
    mask: Mask
    may_repeat: bool = True
    """Whether another call can follow this one, which then carries `find_tools`."""
    avoided: frozenset[Fault] = frozenset()
    """The refusals so far that sending the request in another way may cure."""
    calls: int = 0
    """It counts the calls so far, without those that were refused unread."""
    answers: int = 0
    recoveries: int = 0
    stream_retries: int = 0
    has_retried_malformed: bool = False
    misuses: int = 0
    has_searched_in_vain: bool = False
    failed: tuple[tuple[str, Fallback], ...] = ()
    """The carriers that have been given up in this request, each with the reason."""

    @property
    def fallback(self) -> Fallback | None:
        """Tells why a list, or the client's own request, has taken the place of appending."""
        return self.failed[-1][1] if self.failed and not self.mask.layout else None

    @property
    def faults(self) -> dict[str, Fallback]:
        """Gives the carriers that have failed. One that could not be sent has not."""
        return {carrier: why for carrier, why in self.failed if why != "unfit"}


@dataclass(frozen=True, slots=True)
class Answered:
    refused: Names = ()
    """The calls that must not reach the client: searches, and those with guessed arguments."""
    found: Names = ()
    """The tools that the model reached for, best first."""
    is_final: bool = False
    """Whether no other answer may follow: it was cut, or the client has one of its calls."""
    is_malformed: bool = False
    blocks: tuple[Block, ...] = ()
    """Where tools are appended: the answer's outline, if part of it is hidden."""
    written: tuple[Written, ...] = ()
    sees_nothing: bool = False
    """Whether it keeps asking for what has been loaded, as if the service had passed it over."""


@dataclass(frozen=True, slots=True)
class Failed:
    fault: Fault
    is_curable: bool = False
    """Whether it refuses something that the gateway did, and can leave undone."""
    has_spoken: bool = False
    """Whether the client has any part of this answer."""
    is_refusal: bool = False
    """Whether the service found fault with the request, or answered what we cannot read."""
    blames_carrier: bool = False
    """Whether the refusal names what we added, or the carrier has been refused before."""
    is_unsent: bool = False
    """Whether the request could not be written in this way."""
    status: int = 0
    has_status: bool = False
    """Whether the client's stream has begun, so that it can get no status for this."""
    retry_after: float = 0
    jitter: float = 1
    """It is evenly random from a half to 1."""


@dataclass(frozen=True, slots=True)
class Stand:
    state: State
    wanted: Names = ()
    """Tools that the model asked for too late for this step."""


@dataclass(frozen=True, slots=True)
class Again:
    state: State
    wait: float = 0
    keeps_answer: bool = False
    """The next call goes on from this answer, and does not replace it."""


@dataclass(frozen=True, slots=True)
class GiveUp:
    pass


Action = Stand | Again | GiveUp
