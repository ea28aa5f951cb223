"""The sizes of a prompt's parts, in estimated tokens."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Prompt:
    system: int
    system_id: int
    """Equal for equal instructions."""
    history: int
    history_before: int
    """How much of the history the conversation's previous request held."""

    @property
    def tokens(self) -> int:
        return self.system + self.history
