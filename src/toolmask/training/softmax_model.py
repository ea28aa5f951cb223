"""A softmax over tools whose score is shared weights on signals plus per-tool weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array

from toolmask.selection.encoder import Floats
from toolmask.selection.signals import softmax

Rows = NDArray[np.intp]

_SHARED_L2, _IMAGINED_SHARED_L2 = 1.0, 1000.0


@dataclass(frozen=True, slots=True)
class FeatureBlock:
    """Features with a weight for each tool. Steps that share a text share a row."""

    features: Any
    """Dense or sparse, with a row for each distinct value."""
    rows: Rows
    l2: float

    def take(self, steps: Rows) -> "FeatureBlock":
        used, rows = np.unique(self.rows[steps], return_inverse=True)
        return FeatureBlock(self.features[used], rows, self.l2)


@dataclass(frozen=True, slots=True)
class Problem:
    signals: Floats
    """Indexed by signal, step and tool."""
    blocks: Sequence[FeatureBlock]
    called: Rows
    barred: NDArray[np.bool_]
    """A step says nothing of these tools, since it could not have called them."""
    is_imagined: bool

    def take(self, steps: Rows) -> "Problem":
        blocks = [block.take(steps) for block in self.blocks]
        return Problem(
            self.signals.take(steps, axis=1),
            blocks,
            self.called[steps],
            self.barred[steps],
            self.is_imagined,
        )


@dataclass(frozen=True, slots=True)
class Weights:
    shared: Floats
    per_tool: Sequence[Floats]
    """Each block has weights, indexed by feature and tool."""

    def scores(self, problem: Problem) -> Floats:
        scores: Floats = np.tensordot(self.shared, problem.signals, 1)
        for block, weights in zip(problem.blocks, self.per_tool, strict=True):
            scores += (block.features @ weights)[block.rows]
        scores[problem.barred] = -np.inf
        return scores


def fit(
    problem: Problem, default_shared: Floats, iterations: int, start: Weights | None = None
) -> Weights:
    """L2 pulls the shared weights toward their defaults, and the per-tool ones toward zero."""
    signal_count, steps, tools = problem.signals.shape
    right = np.arange(steps), problem.called
    ones = np.ones(steps, np.float32)
    labels = csr_array((ones, right), (steps, tools))
    gathers = [csr_array((ones, (b.rows, right[0]))) for b in problem.blocks]
    evidence = [_evidence(b, g @ labels) for b, g in zip(problem.blocks, gathers, strict=True)]
    # Only a feature that was seen with a call of the tool gets a weight. That keeps the words'
    # table sparse, and leaves a tool with no calls to the shared weights.
    free = [np.flatnonzero(sums) for sums in evidence]
    per_tool = [np.zeros((b.features.shape[1], tools), np.float32) for b in problem.blocks]
    sizes = [signal_count, *map(len, free)]
    # The default weights come from real agents, which imagined plans know less of.
    shared_l2 = _IMAGINED_SHARED_L2 if problem.is_imagined else _SHARED_L2
    l2 = np.repeat([shared_l2, *(b.l2 for b in problem.blocks)], sizes).astype(np.float32)
    # With each weight scaled by its rough curvature, L-BFGS needs far fewer iterations.
    curvature = [np.full(signal_count, 0.02 * steps)]
    curvature += [0.25 * sums[positions] for sums, positions in zip(evidence, free, strict=True)]
    scale = ((l2 + np.concatenate(curvature)) ** -0.5).astype(np.float32)

    def unpack(values: Floats) -> Weights:
        shared, *parts = np.split(values, np.cumsum(sizes[:-1]))
        for weights, positions, part in zip(per_tool, free, parts, strict=True):
            weights.ravel()[positions] = part
        return Weights(default_shared + shared, per_tool)

    def loss_and_gradient(point: NDArray[np.float64]) -> tuple[float, Floats]:
        values = point.astype(np.float32) * scale
        errors = softmax(unpack(values).scores(problem))
        loss = -np.log(errors[right] + 1e-30).sum(dtype=np.float64)
        errors[right] -= 1
        gradients = [np.tensordot(problem.signals, errors, 2)]
        for block, gather, positions in zip(problem.blocks, gathers, free, strict=True):
            gradients.append((block.features.T @ (gather @ errors)).ravel()[positions])
        pull = l2 * values
        return float(loss + pull @ values / 2), (np.concatenate(gradients) + pull) * scale

    point = np.zeros(len(scale))
    if start:
        parts = [w.ravel()[positions] for w, positions in zip(start.per_tool, free, strict=True)]
        point = np.concatenate([start.shared - default_shared, *parts]) / scale
    options = {"maxiter": iterations, "maxcor": 5, "ftol": 1e-5}
    result = minimize(loss_and_gradient, point, jac=True, method="L-BFGS-B", options=options)
    return unpack(result.x.astype(np.float32) * scale)


def _evidence(block: FeatureBlock, labels: Any) -> Floats:
    """Sums the squares of each weight's feature over the calls of its tool."""
    sums = (block.features**2).T @ labels
    dense: Floats = sums if isinstance(sums, np.ndarray) else sums.toarray()
    return dense.ravel()
