"""Joins the tools that an artifact was trained on to the tools of a request, by name."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from toolmask.selection.encoder import Floats
from toolmask.selection.methods.method import Flags
from toolmask.selection.tool_index import ToolIndex

# Times an even share of the probability: about one tool in ten passes.
_FITTING_ODDS = 1.5


class KnownTools:
    def __init__(self, names: Sequence[str], uses: NDArray[np.int64]) -> None:
        self._columns = {name: column for column, name in enumerate(names)}
        self._uses = uses.astype(np.float32)
        self._joins: WeakKeyDictionary[ToolIndex, NDArray[np.intp]] = WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self._uses)

    def columns(self, names: Sequence[str]) -> list[int]:
        return [self._columns[name] for name in names if name in self._columns]

    def spread(self, values: Floats, catalog: ToolIndex) -> Floats:
        """Lays the known tools' values out over the catalog, with 0 for a new tool."""
        if (join := self._joins.get(catalog)) is None:
            columns = [self._columns.get(name, len(self)) for name in catalog.names]
            join = self._joins[catalog] = np.array(columns)
        return np.append(values, np.float32(0))[join]

    def is_foreign(self, catalog: ToolIndex) -> bool:
        """Tells whether a catalog is another agent's: little of what was used, and much else."""
        known = self.spread(np.ones_like(self._uses), catalog).mean()
        return bool(known < 0.5 and self.uses(catalog).sum() <= self._uses.sum() / 2)

    def uses(self, catalog: ToolIndex) -> Floats:
        """Tells how many conversations of the logs called each tool."""
        return self.spread(self._uses, catalog)


def fits_by_description(untrained_probabilities: Floats) -> Flags:
    """Judges the tools that the logs say little about."""
    size = len(untrained_probabilities)
    return untrained_probabilities >= min(_FITTING_ODDS / size, 0.05)
