"""Sends confident steps to a small model, and unsure ones to a large one."""

from msgspec import Struct

from toolmask.core.selection import Selection


class Routing(Struct, frozen=True):
    small_model: str
    large_model: str
    confidence: float

    def model(self, selection: Selection) -> str:
        is_sure = selection.is_ranked and selection.ranking[0][1] >= self.confidence
        return self.small_model if is_sure else self.large_model
