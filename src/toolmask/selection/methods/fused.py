"""`fused`: shared weights on the signals, plus per-tool weights learned from logs."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from toolmask.core.conversation import Conversation
from toolmask.core.json_data import Json
from toolmask.core.selection import Reason
from toolmask.selection.encoder import Floats
from toolmask.selection.methods.fused_features import (
    TERM_SLOTS,
    VECTOR_SLOTS,
    Vocabulary,
    fill_slots,
    history_terms,
    text_terms,
)
from toolmask.selection.methods.known_tools import KnownTools, fits_by_description
from toolmask.selection.methods.method import Arrays, Flags, Ranking
from toolmask.selection.methods.untrained import Untrained
from toolmask.selection.signals import SIGNALS, read_signals, softmax
from toolmask.selection.tool_index import Match, ToolIndex

TRUST_IN_COUNTS = 0.4
_CACHED_MESSAGES = 512
_RARE_USES = 2
_PLAIN_MATCH, _CERTAIN_MATCH = 0.2, 0.5


@dataclass(frozen=True, slots=True)
class Safeguards:
    """Holds what the descriptions say about a step, for where the logs cannot be trusted."""

    untrained: Ranking
    also_shown: Flags
    trust_logs: bool

    @classmethod
    def of(
        cls, untrained: Ranking, required: list[int], uses: Floats, like_logs: bool
    ) -> "Safeguards":
        described = untrained.probabilities
        also_shown = (uses < _RARE_USES) & fits_by_description(described)
        # The logs may never have seen this change of topic.
        also_shown |= described >= _PLAIN_MATCH
        also_shown[required] = True
        return cls(untrained, also_shown, like_logs)

    def shortlist(self, probabilities: Floats, threshold: float) -> Ranking:
        """Never longer than the untrained list. A threshold of 0 says that none could be set."""
        untrained = self.untrained
        shown = self.also_shown | (probabilities >= min(threshold, probabilities.max()))
        shorter = np.count_nonzero(shown) <= np.count_nonzero(untrained.shown)
        if threshold and self.trust_logs and shorter:
            return Ranking(probabilities, shown)
        if threshold and untrained.reason is Reason.SMALL_CATALOG:
            return Ranking.show_all(probabilities, Reason.UNFAMILIAR_REQUEST)
        return Ranking(probabilities, untrained.shown, untrained.reason)


class Fused:
    def __init__(
        self, arrays: Arrays, parameters: Json, known: KnownTools, untrained: Untrained
    ) -> None:
        self._arrays, self._known, self._untrained = arrays, known, untrained
        self._terms = Vocabulary(arrays["term_ids"], arrays["term_rarity"])
        self._history = Vocabulary(arrays["history_ids"], np.ones(0, np.float32))
        self._threshold = parameters["threshold"]
        self._least_likeness = parameters["least_likeness"]
        self._trust_in_counts = parameters.get("trust_in_counts", TRUST_IN_COUNTS)
        self._share = parameters.get("share", 1)
        self._unfamiliar_share = parameters.get("unfamiliar_share", 1)
        self._by_clause = untrained.by_clause or "best_clause" in SIGNALS[: len(arrays["shared"])]
        self._vector_scores = lru_cache(maxsize=_CACHED_MESSAGES)(self._score_vector)
        self._term_scores = lru_cache(maxsize=_CACHED_MESSAGES)(self._score_terms)

    def rank(self, conversation: Conversation, catalog: ToolIndex) -> Ranking:
        signals = read_signals(conversation, catalog, self._by_clause)
        rows, _ = self._history.find(history_terms(conversation))
        own = self._sparse_sum("history", rows, np.ones(len(rows), np.float32), len(self._known))
        slots = fill_slots(signals, conversation)
        for slot, messages in enumerate(slots.messages):
            for weight, match in messages:
                own += weight * self._vector_scores(match)[0][slot]
        for slot, texts in enumerate(slots.texts):
            for weight, text in texts:
                own += weight * self._term_scores(text)[slot]
        shared = self._arrays["shared"] @ signals.values[: len(self._arrays["shared"])]
        probabilities = softmax(shared + self._known.spread(own, catalog))
        like_logs = self._vector_scores(signals.request)[1] >= self._least_likeness
        safeguards = Safeguards.of(
            self._untrained.judge(signals),
            signals.required,
            self._known.uses(catalog),
            signals.readable and like_logs,
        )
        described = np.flatnonzero(safeguards.untrained.probabilities >= _CERTAIN_MATCH).tolist()
        share = self._share if like_logs else self._unfamiliar_share
        probabilities = share * probabilities + (1 - share) * safeguards.untrained.probabilities
        return replace(
            safeguards.shortlist(probabilities, self._threshold),
            called_for=signals.required + described,
            is_calibrated=bool(self._threshold and safeguards.trust_logs),
            trust_in_counts=self._trust_in_counts if like_logs else 1,
        )

    def _score_vector(self, match: Match) -> tuple[Floats, float]:
        """Scores a vector for each known tool in each slot, and for its likeness to the logs."""
        scores = np.zeros((len(VECTOR_SLOTS), len(self._known)), np.float32)
        scores[self._arrays["vector_slots"]] = match.vector @ self._arrays["vector_weights"]
        return scores, float((self._arrays["landmarks"] @ match.vector).max())

    def _score_terms(self, text: str) -> Floats:
        rows, values = self._terms.tf_idf(*text_terms(text))
        scores = self._sparse_sum("term", rows, values, len(TERM_SLOTS) * len(self._known))
        return scores.reshape(len(TERM_SLOTS), -1)

    def _sparse_sum(self, table: str, rows: NDArray[np.intp], values: Floats, width: int) -> Floats:
        """Rows of a CSR matrix, scaled and added up."""
        offsets = self._arrays[f"{table}_offsets"]
        starts, lengths = offsets[rows], offsets[rows + 1] - offsets[rows]
        entries = np.repeat(starts + lengths - lengths.cumsum(), lengths) + np.arange(lengths.sum())
        weights = self._arrays[f"{table}_weights"][entries] * np.repeat(values, lengths)
        columns = self._arrays[f"{table}_columns"][entries]
        return np.bincount(columns, weights, width).astype(np.float32)
