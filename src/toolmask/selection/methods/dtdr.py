"""Dynamic Tool Dependency Retrieval (Patel, Belli et al., arXiv 2512.17052)."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from toolmask.core.conversation import Conversation
from toolmask.core.json_data import Json
from toolmask.core.selection import Reason
from toolmask.selection.encoder import Encoder, Floats
from toolmask.selection.methods.known_tools import KnownTools, fits_by_description
from toolmask.selection.methods.method import Arrays, Ranking
from toolmask.selection.methods.untrained import Untrained
from toolmask.selection.signals import softmax
from toolmask.selection.text import PASSAGE_CHARS
from toolmask.selection.tool_index import ToolIndex

HISTORY = 3
START, ANY = -1, -2
"""In a history, these mark the start node and a call that the row does not depend on."""
_ALPHA = 0.1
_REQUEST_MESSAGES = 4


def request_text(conversation: Conversation) -> str:
    """The paper has one request. Of a dialogue, the last few messages stand for it."""
    said = conversation.messages[: conversation.turn_start + 1]
    texts = [m.text for m in said if m.role in ("user", "assistant") and m.text]
    text = " ".join(texts[-_REQUEST_MESSAGES:])
    half = PASSAGE_CHARS // 2
    return text if len(text) <= PASSAGE_CHARS else f"{text[:half]} {text[-half:]}"


def linear_text(conversation: Conversation) -> str:
    return " ".join([request_text(conversation), *conversation.calls[-HISTORY:]])


def histories(calls: list[int]) -> list[tuple[int, ...]]:
    """Gives the last calls, then ever fewer of them, down to none."""
    last = ([START] * HISTORY + calls)[-HISTORY:]
    return [(*[ANY] * dropped, *last[dropped:]) for dropped in range(HISTORY + 1)]


@dataclass(frozen=True, slots=True)
class Retrieved:
    probabilities: Floats
    """There is one for each known tool."""
    threshold: float
    familiar: bool


class Retriever(Protocol):
    def retrieve(self, conversation: Conversation) -> Retrieved: ...


class DtdrLinear:
    """One softmax layer on the embedding of the request joined with the last calls."""

    def __init__(self, arrays: Arrays, parameters: Json, encoder: Encoder) -> None:
        self._arrays, self._encoder = arrays, encoder
        self._farthest = parameters["farthest"]

    def retrieve(self, conversation: Conversation) -> Retrieved:
        arrays, vector = self._arrays, self._encoder.embed(linear_text(conversation))
        offset = vector - arrays["mean"]
        mahalanobis = np.sqrt(offset @ arrays["precision"] @ offset)
        probabilities = softmax(vector @ arrays["weights"] + arrays["bias"])
        return Retrieved(probabilities, _ALPHA, mahalanobis <= self._farthest)


class DtdrClusters:
    """The graph of transitions in the request's nearest cluster, followed from the history."""

    def __init__(
        self, arrays: Arrays, parameters: Json, encoder: Encoder, known: KnownTools
    ) -> None:
        self._centres, self._encoder, self._known = arrays["centres"], encoder, known
        self._farthest = parameters["farthest"]
        self._edges = defaultdict(list)
        for *node, tool, count in arrays["edges"].tolist():
            self._edges[tuple(node)].append((tool, count))

    def retrieve(self, conversation: Conversation) -> Retrieved:
        vector = self._encoder.embed(request_text(conversation))
        distances = np.linalg.norm(self._centres - vector, axis=1)
        cluster = int(distances.argmin())
        counts, threshold = np.zeros(len(self._known), np.float32), 0.0
        # The longest history that the graph has decides the list. Shorter ones order the rest.
        for dropped, history in enumerate(histories(self._known.columns(conversation.calls))):
            if edges := self._edges.get((cluster, *history)):
                tools, seen = np.array(edges).T
                counts[tools] += seen / seen.sum() * 1e-3**dropped
                threshold = threshold or float(counts[tools].min())
        total = counts.sum() or 1.0
        familiar = threshold > 0 and distances[cluster] <= self._farthest
        return Retrieved(counts / total, 0.99 * threshold / total, familiar)


class Dtdr:
    """A retriever, with the tools that no demonstration used judged by their descriptions."""

    def __init__(self, retriever: Retriever, known: KnownTools, untrained: Untrained) -> None:
        self._retriever, self._known, self._untrained = retriever, known, untrained

    def rank(self, conversation: Conversation, catalog: ToolIndex) -> Ranking:
        retrieved = self._retriever.retrieve(conversation)
        probabilities = self._known.spread(retrieved.probabilities, catalog)
        shown = probabilities > retrieved.threshold
        if (unused := self._known.uses(catalog) == 0).any():
            described = self._untrained.rank(conversation, catalog).probabilities
            shown |= unused & fits_by_description(described)
            probabilities = probabilities + _ALPHA * described * unused
        probabilities = (probabilities + 1e-12) / (probabilities + 1e-12).sum()
        if not (retrieved.familiar and shown.any()):
            return Ranking.show_all(probabilities, Reason.UNFAMILIAR_REQUEST)
        return Ranking(probabilities, shown)
