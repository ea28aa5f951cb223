"""A conversation as ranking sees it: who said what, and which tools were called."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    calls: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Conversation:
    messages: tuple[Message, ...]

    @property
    def turn_start(self) -> int:
        """The position of the last user message, or 0 if there is none."""
        positions = reversed(range(len(self.messages)))
        return next((i for i in positions if self.messages[i].role == "user"), 0)

    @property
    def request(self) -> str:
        """The text of the last user message."""
        message = self.messages[self.turn_start]
        return message.text if message.role == "user" else ""

    @property
    def earlier_calls(self) -> list[str]:
        return [name for message in self.messages[: self.turn_start] for name in message.calls]

    @property
    def turn_calls(self) -> list[str]:
        """The calls made since the last user message."""
        return [name for message in self.messages[self.turn_start :] for name in message.calls]
