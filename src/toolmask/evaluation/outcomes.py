"""How the ranking and the shortlist fared at each logged call."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from toolmask.core.conversation import Conversation
from toolmask.core.model import Usage
from toolmask.core.selection import Reason
from toolmask.evaluation.bill import Served
from toolmask.evaluation.replay import Moment

CURVE_THRESHOLDS = np.append(np.geomspace(0.5, 1e-6, 40), 0)
_EXCERPT_CHARS = 200


@dataclass(frozen=True, slots=True)
class Outcome:
    conversation: int
    source: str
    request: str
    previous: str | None
    called: str
    rank: int
    """Ranks count from 1."""
    hit: bool
    """Whether the shortlist had it."""
    was_asked_for: bool
    """Whether the gateway's policy had left it out."""
    reason: Reason
    shown: int
    offered: int
    tokens_shown: int
    tokens_offered: int
    usage: Usage
    probability: float
    token_shares: NDArray[np.float32]
    """What would be shown at each of CURVE_THRESHOLDS."""


def outcomes_of(moment: Moment, served: Served) -> Iterator[Outcome]:
    if not moment.called:
        return
    selection, tools = moment.situation.selection, moment.situation.tools
    names, probabilities = zip(*selection.ranking, strict=True)
    pinned = moment.situation.required
    above = np.searchsorted(-np.array(probabilities), -CURVE_THRESHOLDS, side="right")
    sizes = [0 if name in pinned else tools.by_name[name].tokens for name in names]
    shares = np.cumsum([tools.size(pinned), *sizes]) / selection.tokens_offered
    for number, called in enumerate(moment.called):
        rank = names.index(called)
        yield Outcome(
            conversation=moment.conversation,
            source=moment.logged.source,
            request=_excerpt(moment.before),
            previous=next(reversed(moment.before.calls), None),
            called=called,
            rank=rank + 1,
            hit=called in selection.names,
            was_asked_for=called in served.missed,
            reason=selection.reason,
            shown=len(selection.names),
            offered=len(names),
            tokens_shown=selection.tokens_shown,
            tokens_offered=selection.tokens_offered,
            usage=Usage() if number else selection.usage,
            probability=1 if called in pinned else probabilities[rank],
            token_shares=shares[above].astype(np.float32),
        )


def _excerpt(conversation: Conversation) -> str:
    text = " ".join(conversation.request[: 2 * _EXCERPT_CHARS].split())
    return text if len(text) <= _EXCERPT_CHARS else f"{text[:_EXCERPT_CHARS]}..."
