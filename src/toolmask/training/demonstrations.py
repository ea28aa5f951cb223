"""What every trainer is given, and gives back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from toolmask.core.conversation import Conversation
from toolmask.core.json_data import Json
from toolmask.core.model import TextModel
from toolmask.core.progress import Progress
from toolmask.core.tool import Tool
from toolmask.selection.encoder import Encoder
from toolmask.selection.methods.method import Arrays
from toolmask.selection.methods.untrained import Untrained
from toolmask.selection.tool_index import ToolIndex


@dataclass(frozen=True, slots=True)
class Demonstration:
    before: Conversation
    called: int
    """The tool's row in the catalog."""
    group: int
    """The same for all steps of conversations that open alike, so no fold splits them."""
    masked: bool = False
    is_imagined: bool = False


@dataclass(frozen=True, slots=True)
class Task:
    steps: Sequence[Demonstration]
    tools: Sequence[Tool]
    catalog: ToolIndex
    encoder: Encoder
    untrained: Untrained
    recall: float
    writer: TextModel | None
    progress: Progress


@dataclass(frozen=True, slots=True)
class Fitted:
    arrays: Arrays
    parameters: Json = field(default_factory=dict)
    measured: Json = field(default_factory=dict)


def group_numbers(steps: Sequence[Demonstration]) -> NDArray[np.intp]:
    """Gives each step's group, numbered from 0 without gaps, for dealing groups into folds."""
    return np.unique(np.array([step.group for step in steps], "u8"), return_inverse=True)[1]


def count_uses(steps: Iterable[Demonstration], tools: int) -> NDArray[np.int64]:
    """Counts the groups that called each tool: one conversation's repeats prove little."""
    called = [row for _, row in {(s.group, s.called) for s in steps if not s.is_imagined}]
    return np.bincount(np.array(called, int), minlength=tools).astype(np.int64)
