"""The untrained method: the default shared weights, then a generous shortlist."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files

import numpy as np

from toolmask.core.conversation import Conversation
from toolmask.core.selection import Reason
from toolmask.selection.methods.method import Ranking
from toolmask.selection.signals import SIGNALS, Signals, read_signals, softmax
from toolmask.selection.tool_index import ToolIndex

DEFAULT_WEIGHTS: dict[str, dict[str, float]] = json.loads(
    files("toolmask.selection").joinpath("default_weights.json").read_bytes()
)

# Chosen on the train splits, each left out of the fit in turn (docs/benchmarks.md).
_SMALL_CATALOG = 60
_FEWEST_SHOWN, _BEST_SHARE, _MOST_BY_RANK = 24, 0.25, 64
_CLEAR_LEAD = 0.2


@dataclass(frozen=True, slots=True)
class Shortlisting:
    share_of_even_odds: float = 0.1
    share_of_even_odds_with_a_lead: float = 0.2
    most_share: float = 0.85
    most_share_with_a_lead: float = 0.6
    least_lead: float = 0.1
    """If too many tools pass, and none that is yet to be called has this chance, all are shown."""


class Untrained:
    def __init__(self, weights: Mapping[str, float], shortlisting: Shortlisting) -> None:
        self._rule = shortlisting
        self.weights = np.array([weights.get(name, 0) for name in SIGNALS], np.float32)
        self.by_clause = "best_clause" in weights

    def rank(self, conversation: Conversation, catalog: ToolIndex) -> Ranking:
        signals = read_signals(conversation, catalog, self.by_clause)
        return replace(self.judge(signals), trust_in_counts=1)

    def judge(self, signals: Signals) -> Ranking:
        probabilities = softmax(self.weights @ signals.values)
        size = len(probabilities)
        if not signals.readable:
            return Ranking.show_all(probabilities, Reason.UNREADABLE_TEXT)
        if size <= _SMALL_CATALOG:
            return Ranking.show_all(probabilities, Reason.SMALL_CATALOG)
        rule, fresh = self._rule, np.delete(probabilities, signals.calls)
        lead = fresh.max(initial=0) / max(fresh.sum(), 1e-9)
        has_lead = lead > _CLEAR_LEAD
        odds = rule.share_of_even_odds_with_a_lead if has_lead else rule.share_of_even_odds
        most = int(size * (rule.most_share_with_a_lead if has_lead else rule.most_share))
        shown = probabilities >= odds / size
        if np.count_nonzero(shown) > most:
            if lead < rule.least_lead:  # Little to save, and little to trust.
                return Ranking.show_all(probabilities, Reason.UNFAMILIAR_REQUEST)
            shown = probabilities >= np.partition(probabilities, -most)[-most]

        # Descriptions miss the look-up that a request never mentions, however sure the ranking is.
        best = min(max(int(size * _BEST_SHARE), _FEWEST_SHOWN), _MOST_BY_RANK)
        shown |= probabilities >= np.partition(probabilities, -best)[-best]
        shown[signals.required + signals.calls] = True
        return Ranking(probabilities, shown, called_for=signals.required)
