"""The untrained ranker: shared weights on the signals, then a generous shortlist."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from toolmask.core.conversation import Conversation
from toolmask.core.selection import Reason
from toolmask.selection.catalog import Catalog
from toolmask.selection.encoder import Floats
from toolmask.selection.signals import SIGNALS, read_signals, softmax

DEFAULT_WEIGHTS: dict[str, float] = json.loads(
    files(__package__).joinpath("default_weights.json").read_bytes()
)

# Chosen on the train splits, each left out of the fit in turn (docs/benchmarks.md).
_SMALL_CATALOG = 60
_SHARE_OF_EVEN_ODDS = 0.2
_FEWEST_SHOWN, _BEST_SHARE, _MOST_BY_RANK = 24, 0.25, 64
_UNSURE_SHARE = 0.6
_NAME = re.compile(r"\w(?:[\w.-]*\w)?")


@dataclass(frozen=True, slots=True)
class Ranking:
    probabilities: Floats
    shown: NDArray[np.bool_]
    reason: Reason

    @classmethod
    def show_all(cls, probabilities: Floats, reason: Reason) -> "Ranking":
        return cls(probabilities, np.ones(len(probabilities), bool), reason)


def rank(conversation: Conversation, catalog: Catalog, weights: Mapping[str, float]) -> Ranking:
    signals = read_signals(conversation, catalog)
    probabilities = softmax(np.array([weights[s] for s in SIGNALS], np.float32) @ signals.values)
    if catalog.size <= _SMALL_CATALOG:
        return Ranking.show_all(probabilities, Reason.SMALL_CATALOG)
    if not signals.readable:
        return Ranking.show_all(probabilities, Reason.UNREADABLE_TEXT)
    shown = probabilities >= _SHARE_OF_EVEN_ODDS / catalog.size
    if shown.mean() > _UNSURE_SHARE:  # Little to save, and little reason to trust the order.
        return Ranking.show_all(probabilities, Reason.UNFAMILIAR_REQUEST)

    # Descriptions miss the look-up that a request never mentions, however sure the ranking is.
    best = min(max(int(catalog.size * _BEST_SHARE), _FEWEST_SHOWN), _MOST_BY_RANK)
    shown[np.argsort(-probabilities, kind="stable")[:best]] = True
    shown[catalog.always_shown] = True
    shown[catalog.rows(_named_tools(conversation))] = True
    return Ranking(probabilities, shown, Reason.SHORTLIST)


def _named_tools(conversation: Conversation) -> set[str]:
    """Tools called so far, and words of the instructions or of this turn that may name one."""
    names = {*conversation.earlier_calls, *conversation.turn_calls}
    this_turn = max(conversation.turn_start - 1, 0)  # With the reply that the user answered.
    for position, message in enumerate(conversation.messages):
        if message.role == "system" or position >= this_turn:
            names.update(_NAME.findall(message.text))
    return names
