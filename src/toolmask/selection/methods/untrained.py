"""The untrained method: the default shared weights, then a generous shortlist."""

import json
from collections.abc import Mapping
from importlib.resources import files

import numpy as np

from toolmask.core.conversation import Conversation
from toolmask.core.selection import Reason
from toolmask.selection.catalog import Catalog
from toolmask.selection.methods.method import Ranking
from toolmask.selection.signals import SIGNALS, Signals, read_signals, softmax

DEFAULT_WEIGHTS: dict[str, dict[str, float]] = json.loads(
    files("toolmask.selection").joinpath("default_weights.json").read_bytes()
)

# Chosen on the train splits, each left out of the fit in turn (docs/benchmarks.md).
_SMALL_CATALOG = 60
_SHARE_OF_EVEN_ODDS = 0.2
_FEWEST_SHOWN, _BEST_SHARE, _MOST_BY_RANK = 24, 0.25, 64
_UNSURE_SHARE = 0.6


class Untrained:
    def __init__(self, weights: Mapping[str, float]) -> None:
        self.weights = np.array([weights[name] for name in SIGNALS], np.float32)

    def rank(self, conversation: Conversation, catalog: Catalog) -> Ranking:
        return self.judge(read_signals(conversation, catalog))

    def judge(self, signals: Signals) -> Ranking:
        probabilities = softmax(self.weights @ signals.values)
        size = len(probabilities)
        if not signals.readable:
            return Ranking.show_all(probabilities, Reason.UNREADABLE_TEXT)
        if size <= _SMALL_CATALOG:
            return Ranking.show_all(probabilities, Reason.SMALL_CATALOG)
        shown = probabilities >= _SHARE_OF_EVEN_ODDS / size
        if np.count_nonzero(shown) > _UNSURE_SHARE * size:  # Little to save, and little to trust.
            return Ranking.show_all(probabilities, Reason.UNFAMILIAR_REQUEST)

        # Descriptions miss the look-up that a request never mentions, however sure the ranking is.
        best = min(max(int(size * _BEST_SHARE), _FEWEST_SHOWN), _MOST_BY_RANK)
        shown |= probabilities >= np.partition(probabilities, -best)[-best]
        shown[signals.required + signals.calls] = True
        return Ranking(probabilities, shown, called_for=signals.required)
