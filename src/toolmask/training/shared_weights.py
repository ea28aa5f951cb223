"""Fits the weights that all tools share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from toolmask.selection.encoder import Floats
from toolmask.selection.signals import SIGNALS, softmax

_L2 = 2e-3


@dataclass(frozen=True, slots=True)
class Examples:
    """Steps over one catalog."""

    signals: Floats
    """Indexed by step, signal and tool."""
    called: NDArray[np.intp]
    importance: float
    start: Floats | float = 0
    """The scores that the weighted signals are added to."""


def fit_shared_weights(
    sets: Sequence[Examples], names: Sequence[str] = SIGNALS
) -> dict[str, float]:
    """Fits a softmax regression in which each set counts by its importance, not its size."""

    def loss_and_gradient(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        loss, gradient = _L2 * float(weights @ weights), 2 * _L2 * weights
        for examples in sets:
            right = np.arange(len(examples.called)), examples.called
            scale = examples.importance / len(examples.called)
            errors = softmax(weights.astype(np.float32) @ examples.signals + examples.start)
            loss -= scale * float(np.log(errors[right]).sum(dtype=np.float64))
            errors[right] -= 1
            gradient += scale * (examples.signals @ errors[:, :, None]).sum(axis=(0, 2))
        return loss, gradient

    fitted = minimize(loss_and_gradient, np.zeros(len(names)), jac=True, method="L-BFGS-B")
    return dict(zip(names, fitted.x.round(2).tolist(), strict=True))
