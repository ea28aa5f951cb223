"""Corrects a ranking by what the agent has done before."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from toolmask.selection.counts import AFTER, AGAIN, BACK, BESIDE, KIND, RECENT_TOOLS, USED, Counts
from toolmask.selection.encoder import Floats
from toolmask.selection.methods.method import Ranking
from toolmask.selection.signals import softmax
from toolmask.selection.tool_index import ToolIndex

# `python -m benchmarks.default_weights` prints these.
HABIT_WEIGHTS = {"described": 0.07, "used": 0.23, "after": 1.04, "beside": 0.38, "repeats": 1.25}
# How many counts the description is worth, in each table.
_USED_PRIOR, _AFTER_PRIOR, _BESIDE_PRIOR, _KIND_PRIOR = 20, 2, 8, 10
_AFTER_SCALE, _USUAL_REPEATS = 30, 0.07
_WEIGHTS = np.array([*HABIT_WEIGHTS.values()], np.float32)
_LEAST, _LIKELY = 1e-9, 0.005


def corrected(
    ranking: Ranking, calls: Sequence[str], counts: Counts, catalog: ToolIndex
) -> Ranking:
    """The shortlist only gains by it: counts cannot know of what the agent has yet to do."""
    habits = _WEIGHTS @ read_habits(ranking.probabilities, calls, counts, catalog)
    chances = softmax(np.log(ranking.probabilities + _LEAST) + ranking.trust_in_counts * habits)
    return replace(ranking, probabilities=chances, shown=ranking.shown | (chances >= _LIKELY))


def read_habits(
    probabilities: Floats, calls: Sequence[str], counts: Counts, catalog: ToolIndex
) -> Floats:
    """Gives a row for each of HABIT_WEIGHTS and a column for each tool: all 0 with no counts."""
    described = probabilities + _LEAST
    recent = [*dict.fromkeys(catalog.rows(reversed(calls)))]
    names = [catalog.names[row] for row in recent[:RECENT_TOOLS]]

    def counted(table: str, rows: Sequence[str]) -> Floats:
        total = np.zeros(catalog.size, np.float32)
        for row in rows:
            total += catalog.spread(counts.row(table, row))
        return total

    def log_ratio(seen: Floats, prior: float) -> Floats:
        ratio: Floats = np.log((seen / described + prior) / (seen.sum() + prior))
        return ratio

    used, after = counted(USED, [""]), counted(AFTER, names[:1] or [""])
    kinds, repeats = counts.row(KIND), np.zeros(catalog.size)
    for kind, rows in ((BACK, recent[1:]), (AGAIN, recent[:1])):
        count = kinds.get(kind, 0) / _USUAL_REPEATS
        repeats[rows] = np.log((count + _KIND_PRIOR) / (sum(kinds.values()) + _KIND_PRIOR))
    return np.array(
        [
            np.log(described) * used.sum() / (used.sum() + _USED_PRIOR),
            log_ratio(used, _USED_PRIOR),
            np.log1p(_AFTER_SCALE * after / (after.sum() + _AFTER_PRIOR)),
            log_ratio(counted(BESIDE, names), _BESIDE_PRIOR),
            repeats,
        ],
        np.float32,
    )
