"""95% intervals for figures whose steps go together by conversation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_Z = 1.96


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def mean(values: Sequence[float], conversations: Sequence[int]) -> Estimate:
    value, variance = _clustered(values, conversations)
    margin = _Z * math.sqrt(variance)
    return Estimate(value, max(value - margin, min(values)), min(value + margin, max(values)))


def share(hits: Sequence[bool], conversations: Sequence[int]) -> Estimate:
    """Wilson's interval, on as many independent steps as would give the same variance.

    Unlike a bootstrap, it does not claim certainty from a few steps that all succeeded.
    """
    value, variance = _clustered(hits, conversations)
    steps = min(len(hits), value * (1 - value) / variance) if variance else len(hits)
    pull = _Z**2 / steps
    centre = (value + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    return Estimate(value, max(centre - margin, 0.0), min(centre + margin, 1.0))


def _clustered(values: Sequence[float], conversations: Sequence[int]) -> tuple[float, float]:
    """Gives the mean, and its variance when whole conversations are what is sampled."""
    value = float(np.mean(values))
    residuals = np.bincount(conversations, np.array(values, float) - value)
    return value, float(residuals @ residuals) / len(values) ** 2
