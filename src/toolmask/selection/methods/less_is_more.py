"""Less-is-More (Paramanayakam et al., arXiv 2411.15399)."""

import threading
from collections import OrderedDict
from dataclasses import replace

import numpy as np

from toolmask.core.conversation import Conversation
from toolmask.core.model import TextModel, Usage
from toolmask.core.selection import Reason
from toolmask.selection.encoder import Encoder, Floats
from toolmask.selection.methods.dtdr import request_text
from toolmask.selection.methods.known_tools import KnownTools
from toolmask.selection.methods.method import Arrays, Flags, Ranking
from toolmask.selection.signals import softmax
from toolmask.selection.text import PASSAGE_CHARS
from toolmask.selection.tool_index import ToolIndex

_NEAREST = 5
_LOWEST_SCORE = 0.5
_SHARPNESS = 20  # Turns cosines into probabilities, which the paper does not have.
_MOST_IDEAL_TOOLS = 8
_CACHED_ANSWERS = 4096  # At most 50 MB.
_PROMPT = """An assistant must handle the request below by calling tools. Describe each tool that \
it would ideally have, in one sentence on a line of its own. Write nothing else.

Request:
"""


class LessIsMore:
    def __init__(
        self, arrays: Arrays, known: KnownTools, encoder: Encoder, recommender: TextModel | None
    ) -> None:
        self._centres, self._members = arrays["centres"], arrays["members"]
        self._known, self._encoder, self._recommender = known, encoder, recommender
        self._answers: OrderedDict[str, Floats] = OrderedDict()
        self._lock = threading.Lock()

    def rank(self, conversation: Conversation, catalog: ToolIndex) -> Ranking:
        ideal, usage = self._ideal_tools(request_text(conversation))
        to_tools = ideal @ catalog.vectors.T
        tool_score, shown = _nearest(to_tools)  # Level 1
        group_score, groups = _nearest(ideal @ self._centres.T)  # Level 2
        scores = to_tools.max(axis=0)
        if group_score > tool_score:
            # A tool that no group can speak for keeps its place from Level 1.
            shown &= ~self._in_any(self._members, catalog)
            shown |= self._in_any(self._members[groups], catalog)
        probabilities = softmax(_SHARPNESS * (scores + shown))
        if conversation.last_call_failed:  # Level 3, here and below
            ranking = Ranking.show_all(probabilities, Reason.FAILED_CALL)
        elif max(tool_score, group_score) < _LOWEST_SCORE or not shown.any():
            ranking = Ranking.show_all(probabilities, Reason.UNFAMILIAR_REQUEST)
        else:
            ranking = Ranking(probabilities, shown)
        level = 1 + (group_score > tool_score) if ranking.reason is Reason.SHORTLIST else 3
        return replace(ranking, usage=usage, level=level)

    def _in_any(self, groups: Flags, catalog: ToolIndex) -> Flags:
        return self._known.spread(np.sum(groups, axis=0, dtype=np.float32), catalog) > 0

    def _ideal_tools(self, request: str) -> tuple[Floats, Usage]:
        """Asks the Recommender once for a request, however many steps it takes."""
        recommender, usage = self._recommender, Usage()
        if recommender is None:
            return self._encoder.embed(request)[None], usage
        if (known := self._answers.get(request)) is not None:
            return known, usage

        def ask() -> Floats:
            nonlocal usage
            answer, usage = recommender(_PROMPT + request)
            lines = [line.strip()[:PASSAGE_CHARS] for line in answer.splitlines() if line.strip()]
            return np.array([*map(self._encoder.embed, lines[:_MOST_IDEAL_TOOLS] or [request])])

        ideal = self._encoder.shared("ideal", request, ask)
        with self._lock:
            self._answers[request] = ideal
            if len(self._answers) > _CACHED_ANSWERS:
                self._answers.popitem(last=False)
        return ideal, usage


def _nearest(cosines: Floats) -> tuple[float, Flags]:
    """Gives the mean score of each row's nearest columns, and which columns those are."""
    chosen = np.zeros(cosines.shape[1], bool)
    if not len(chosen):
        return -1.0, chosen
    columns = np.argsort(-cosines, kind="stable")[:, :_NEAREST]
    chosen[columns] = True
    return float(np.take_along_axis(cosines, columns, axis=1).mean()), chosen
