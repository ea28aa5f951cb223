"""What every method takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from toolmask.core.conversation import Conversation
from toolmask.core.model import Usage
from toolmask.core.selection import Reason
from toolmask.selection.encoder import Floats
from toolmask.selection.tool_index import ToolIndex

Flags = NDArray[np.bool_]
Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True, slots=True)
class Ranking:
    probabilities: Floats
    shown: Flags
    reason: Reason = Reason.SHORTLIST
    usage: Usage = field(default_factory=Usage)
    called_for: Sequence[int] = ()
    """Rows of the tools that the conversation plainly asks for."""
    level: int | None = None
    is_calibrated: bool = False
    trust_in_counts: float = 0
    """How much counts of names may correct it. Training has already used much of what they show."""

    @classmethod
    def show_all(cls, probabilities: Floats, reason: Reason) -> "Ranking":
        return cls(probabilities, np.ones(len(probabilities), bool), reason)


class Method(Protocol):
    def rank(self, conversation: Conversation, catalog: ToolIndex) -> Ranking: ...
