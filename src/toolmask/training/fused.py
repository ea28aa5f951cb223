"""Trains `fused`, and sets its threshold from out-of-fold scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack
from scipy.stats import binom

from toolmask.core.json_data import Json
from toolmask.selection.encoder import Floats, unit
from toolmask.selection.methods.fused import TRUST_IN_COUNTS, Safeguards
from toolmask.selection.methods.fused_features import TERM_SLOTS
from toolmask.selection.methods.method import Arrays
from toolmask.selection.signals import softmax
from toolmask.training.clustering import k_means
from toolmask.training.demonstrations import Fitted, Task, count_uses, group_numbers
from toolmask.training.fused_problem import FusedProblem, fused_problem
from toolmask.training.softmax_model import Rows, Weights, fit

_FOLDS = 4
_FOLD_ITERATIONS, _FINAL_ITERATIONS = 25, 50
_CONFIDENCE = 0.8
_UNFAMILIAR_SHARE = 0.005
# The rest of the probability goes by the untrained ranking.
_UNFAMILIAR_TRUST, _IMAGINED_TRUST = 0.4, 0.5


def train_fused(task: Task) -> Fitted:
    data = fused_problem(task)
    problem, defaults = data.problem, task.untrained.weights
    folds = group_numbers(task.steps) % _FOLDS
    requests = np.array([evidence.request for evidence in data.evidence])
    landmarks = unit(k_means(requests[folds % 2 == 0], per_cluster=4, most=128))
    likeness = (requests @ landmarks.T).max(axis=1)
    unseen = likeness[folds % 2 == 1]
    least_likeness = float(np.quantile(unseen, _UNFAMILIAR_SHARE)) if len(unseen) else 1.0

    held_out: list[tuple[Floats, Safeguards, int]] = []
    start = None
    # Logs with a single opening cannot be split.
    can_split = folds.any() and not all(step.masked for step in task.steps)
    for fold in task.progress(np.unique(folds).tolist() if can_split else [], "Calibrating"):
        rest, steps = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        start = fit(problem.take(rest), defaults, _FOLD_ITERATIONS)
        uses = count_uses((task.steps[i] for i in rest.tolist()), task.catalog.size).astype(
            np.float32
        )
        for step, scores in zip(steps, start.scores(problem.take(steps)), strict=True):
            if task.steps[int(step)].masked:  # Good to learn from, but no evidence of recall.
                continue
            evidence = data.evidence[step]
            like_logs = evidence.readable and likeness[step] >= least_likeness
            safeguards = Safeguards.of(evidence.untrained, evidence.required, uses, like_logs)
            held_out.append((softmax(scores), safeguards, problem.called[step]))
    threshold = _threshold(held_out, task.recall)

    for whole in task.progress([problem], "Fitting"):
        weights = fit(whole, defaults, _FINAL_ITERATIONS, start)
    imagined = float(np.mean([step.is_imagined for step in task.steps]))
    parameters = {
        "recall": task.recall,
        "threshold": threshold,
        "least_likeness": least_likeness,
        "share": round(1 - imagined * (1 - _IMAGINED_TRUST), 2),
        "unfamiliar_share": _UNFAMILIAR_TRUST,
        "trust_in_counts": round(imagined + (1 - imagined) * TRUST_IN_COUNTS, 2),
    }
    measured = _measured(held_out, threshold) if held_out else {}
    measured["unreadable_steps"] = sum(not evidence.readable for evidence in data.evidence)
    return Fitted({**_arrays(data, weights), "landmarks": landmarks}, parameters, measured)


def _threshold(held_out: Sequence[tuple[Floats, Safeguards, int]], recall: float) -> float:
    """Finds the highest threshold whose recall holds with _CONFIDENCE, or 0 if none does."""
    # For each step, the highest threshold that would still show its tool.
    limits = sorted(
        max(probabilities[called], safeguards.also_shown[called])
        if safeguards.trust_logs
        else safeguards.untrained.shown[called]
        for probabilities, safeguards, called in held_out
    )
    allowed_misses = int(binom.ppf(1 - _CONFIDENCE, len(limits), 1 - recall)) - 1
    if allowed_misses < 0:
        return 0.0
    # However easy the logs were, a tool likelier than the allowed miss rate is never hidden.
    return round(min(float(limits[allowed_misses]), 1 - recall), 12)


def _measured(held_out: Sequence[tuple[Floats, Safeguards, int]], threshold: float) -> Json:
    rows = []
    for probabilities, safeguards, called in held_out:
        shown = safeguards.shortlist(probabilities, threshold).shown
        rows.append((shown[called], shown.sum(), probabilities.argmax() == called))
    means = np.mean(rows, axis=0).round(4).tolist()
    return dict(zip(("recall", "tools_shown", "top_1"), means, strict=True))


def _arrays(data: FusedProblem, weights: Weights) -> Arrays:
    history, *rest = weights.per_tool
    vectors, terms = rest[: len(data.vector_slots)], rest[len(data.vector_slots) :]
    by_slot = dict(zip(data.term_slots, map(csr_array, terms), strict=True))
    nothing = csr_array(terms[0].shape, dtype=np.float32)
    term_table = hstack([by_slot.get(slot, nothing) for slot in range(len(TERM_SLOTS))], "csr")
    slots: Rows = np.array(data.vector_slots)
    return {
        "shared": weights.shared,
        "vector_slots": slots,
        "vector_weights": np.array(vectors),
        "term_ids": data.terms.ids,
        "term_rarity": data.terms.rarity,
        **_table("term", term_table),
        "history_ids": data.history.ids,
        **_table("history", csr_array(history)),
    }


def _table(name: str, matrix: Any) -> dict[str, NDArray[Any]]:
    return {
        f"{name}_offsets": matrix.indptr,
        f"{name}_columns": matrix.indices,
        f"{name}_weights": matrix.data,
    }
