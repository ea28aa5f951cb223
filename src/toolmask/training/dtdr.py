"""Trains the two forms of DTDR."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min

from toolmask.core.conversation import Conversation
from toolmask.core.errors import InputError
from toolmask.selection.encoder import Floats
from toolmask.selection.methods.dtdr import histories, linear_text, request_text
from toolmask.selection.methods.method import Flags
from toolmask.training.clustering import k_means
from toolmask.training.demonstrations import Fitted, Task, group_numbers

_INVERSE_L2 = 30
_FAMILIAR_SHARE = 0.99
_NEVER = -1e4
_FEWEST_OPENINGS = 4


def train_dtdr_linear(task: Task) -> Fitted:
    kept, vectors = _most_of(task), _vectors(task, linear_text)
    called = [step.called for step in task.steps]
    weights = np.zeros((vectors.shape[1], task.catalog.size), np.float32)
    bias = np.full(task.catalog.size, _NEVER, np.float32)
    bias[called] = 0
    if len(set(called)) > 1:
        layer = LogisticRegression(C=_INVERSE_L2, max_iter=1000).fit(vectors, called)
        # For two tools, scikit-learn gives only the second one's score.
        columns = layer.classes_[-len(layer.coef_) :]
        weights[:, columns], bias[columns] = layer.coef_.T, layer.intercept_
    spread = LedoitWolf().fit(vectors[kept])
    farthest = float(np.quantile(spread.mahalanobis(vectors[~kept]) ** 0.5, _FAMILIAR_SHARE))
    arrays = {
        "weights": weights,
        "bias": bias,
        "mean": spread.location_.astype(np.float32),
        "precision": spread.precision_.astype(np.float32),
    }
    return Fitted(arrays, {"farthest": farthest})


def train_dtdr_clusters(task: Task) -> Fitted:
    kept, vectors = _most_of(task), _vectors(task, request_text)
    centres = k_means(vectors[kept], per_cluster=10, most=512)
    clusters, distances = pairwise_distances_argmin_min(vectors, centres)
    edges = Counter(
        (cluster, *history, step.called)
        for cluster, step in zip(clusters.tolist(), task.steps, strict=True)
        for history in histories(task.catalog.rows(step.before.calls))
    )
    table = np.array([(*edge, count) for edge, count in edges.items()], np.int32)
    farthest = float(np.quantile(distances[~kept], _FAMILIAR_SHARE))
    return Fitted({"centres": centres, "edges": table}, {"farthest": farthest})


def _vectors(task: Task, text: Callable[[Conversation], str]) -> Floats:
    steps = task.progress(task.steps, "Embedding")
    return np.array([task.encoder.embed(text(step.before)) for step in steps])


def _most_of(task: Task) -> Flags:
    """Takes all but a fifth, whose distances then say how far a familiar request can be."""
    groups = group_numbers(task.steps)
    if groups.max() + 1 < _FEWEST_OPENINGS:
        raise InputError(f"DTDR needs at least {_FEWEST_OPENINGS} different conversations")
    kept: Flags = groups % 5 != 0
    return kept
