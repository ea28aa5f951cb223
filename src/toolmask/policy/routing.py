"""Sends confident steps to a small model, and unsure ones to a large one."""

from dataclasses import dataclass

from toolmask.core.selection import Selection


@dataclass(frozen=True, slots=True)
class Routing:
    small_model: str
    large_model: str
    confidence: float

    def model(self, selection: Selection) -> str:
        is_sure = selection.is_ranked and selection.ranking[0][1] >= self.confidence
        return self.small_model if is_sure else self.large_model
