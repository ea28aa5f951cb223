"""What is remembered of a session. Tool names and numbers only: never a caller's text."""

from dataclasses import dataclass
from typing import Protocol

from toolmask.core.tool import Names

RECENT_STEPS = 200


@dataclass(frozen=True, slots=True)
class Step:
    position: int
    """Orders the steps under one key."""
    turn: str
    """A keyed hash of the user's request, which tells one turn from the next."""
    calls: Names
    shown: Names
    artifact: str
    sent_at: int = 0
    """When the model was called, in epoch seconds."""
    model: str = ""
    reason: str = ""
    wanted: Names = ()
    """Tools that the model asked for too late for this step."""
    stale_thinking: bool = False
    """Whether the history holds reasoning that was bound to another list."""
    policy: str = ""
    masked: bool = False
    """Whether any step of the conversation so far had tools hidden or pointed out."""


class SessionStore(Protocol):
    def add(self, key: str, step: Step) -> None:
        """Written once: a live step with the same key and position stays as it is."""

    def steps(self, key: str, limit: int = RECENT_STEPS) -> list[Step]:
        """The last ones that have not expired, oldest first."""
