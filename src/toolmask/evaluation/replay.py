"""Asks a selector about each logged call, and notes what it would have done."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from toolmask.core.conversation import Conversation
from toolmask.core.logged import Logged
from toolmask.core.model import Usage
from toolmask.core.selection import Reason
from toolmask.policy.rules import Rules
from toolmask.protocols.tool_sets import ToolSets
from toolmask.selector import Selector

CURVE_THRESHOLDS = np.append(np.geomspace(0.5, 1e-6, 40), 0)
NO_CALLS = "the logs have no call to an offered tool; if they lack the definitions, give --tools"
_EXCERPT_CHARS = 200
_NO_TOOLS: list[Any] = []


@dataclass(frozen=True, slots=True)
class Outcome:
    conversation: int
    source: str
    request: str
    previous: str | None
    called: str
    rank: int
    """From 1."""
    hit: bool
    reason: Reason
    shown: int
    offered: int
    tokens_shown: int
    tokens_offered: int
    usage: Usage
    probability: float
    token_shares: NDArray[np.float32]
    """What would be shown at each of CURVE_THRESHOLDS."""


def replay(
    selector: Selector, logs: Iterable[Logged], tools: list[Any] | None, rules: Rules
) -> Iterator[Outcome]:
    """With `tools`, or else each record's own. Calls of other tools are passed over."""
    tool_sets = ToolSets()
    for number, logged in enumerate(logs):
        definitions = tools or logged.tools or _NO_TOOLS
        offered = tool_sets.read(definitions)
        tokens = {name: tool.tokens for name, tool in offered.by_name.items()}
        pinned = rules.pinned(offered)
        for before, called in logged.steps():
            if called not in tokens:
                continue
            selection = selector.select(before, definitions, always=pinned)
            names, probabilities = zip(*selection.ranking, strict=True)
            rank = names.index(called)
            above = np.searchsorted(-np.array(probabilities), -CURVE_THRESHOLDS, side="right")
            sizes = [0 if name in pinned else tokens[name] for name in names]
            shares = np.cumsum([offered.size(pinned), *sizes]) / selection.tokens_offered
            yield Outcome(
                conversation=number,
                source=logged.source,
                request=_excerpt(before),
                previous=next(reversed(before.calls), None),
                called=called,
                rank=rank + 1,
                hit=called in selection.names,
                reason=selection.reason,
                shown=len(selection.names),
                offered=len(names),
                tokens_shown=selection.tokens_shown,
                tokens_offered=selection.tokens_offered,
                usage=selection.usage,
                probability=1 if called in pinned else probabilities[rank],
                token_shares=shares[above].astype(np.float32),
            )


def _excerpt(conversation: Conversation) -> str:
    text = " ".join(conversation.request[: 2 * _EXCERPT_CHARS].split())
    return text if len(text) <= _EXCERPT_CHARS else f"{text[:_EXCERPT_CHARS]}..."
