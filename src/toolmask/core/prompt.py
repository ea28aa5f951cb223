"""The sizes of a prompt's parts, in estimated tokens."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Prompt:
    system: int = 0
    system_id: int = 0
    """It is equal for equal instructions."""
    history: int = 0
    history_before: int = 0
    """How much of the history the conversation's previous request held."""

    @property
    def tokens(self) -> int:
        return self.system + self.history
