"""What is remembered of a session. Tool names and numbers only: never a caller's text."""

from dataclasses import dataclass
from typing import Protocol

RECENT_STEPS = 200


@dataclass(frozen=True, slots=True)
class Step:
    position: int
    """Orders the steps under one key."""
    turn: str
    """A keyed hash of the user's request, which tells one turn from the next."""
    calls: tuple[str, ...]
    shown: tuple[str, ...]
    artifact: str


class SessionStore(Protocol):
    def add(self, key: str, step: Step) -> None:
        """Written once: a live step with the same key and position stays as it is."""

    def steps(self, key: str) -> list[Step]:
        """The last RECENT_STEPS that have not expired, oldest first."""
