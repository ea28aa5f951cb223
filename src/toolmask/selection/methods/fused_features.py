"""What `fused` has per-tool weights on. Training and serving both read it from here.

Artifacts store weights under these terms' hashes, so a change here needs a new format version.
"""

import math
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from toolmask.core.conversation import Conversation
from toolmask.selection.encoder import Floats, unit
from toolmask.selection.signals import Signals
from toolmask.selection.text import words
from toolmask.selection.tool_index import Match

VECTOR_SLOTS = ("request", "opening", "reply", "context")
"""The messages of a step. `opening` is the request again, at the first call of a turn only."""
TERM_SLOTS = (*VECTOR_SLOTS, "focus", "conversation")

_CONTEXT_DECAY = 0.75
_CONVERSATION_MESSAGES = 10
# People ask for things in order, so each call of a turn has its own part of the request.
_FOCUS = ((0.0, 0.4), (0.25, 0.8), (0.5, 1.0))
_LAST_STEP_NUMBER = 5

Ids = NDArray[np.uint32]


@dataclass(frozen=True, slots=True)
class Slots:
    """Holds what fills each slot, with its weight."""

    messages: list[list[tuple[float, Match]]]
    texts: list[list[tuple[float, str]]]


def fill_slots(signals: Signals, conversation: Conversation) -> Slots:
    step, request = len(conversation.turn_calls), signals.request
    reply = next((match for role, match in signals.recent if role == "assistant"), None)
    earlier = [m for _, m in signals.recent if m.text not in (request.text, reply and reply.text)]
    messages = [
        [(1.0, request)],
        [] if step else [(1.0, request)],
        [(1.0, reply)] if reply else [],
        [(_CONTEXT_DECAY ** (age + 2), match) for age, match in enumerate(earlier)],
    ]
    parts = request.text.split()
    start, end = (math.ceil(share * len(parts)) for share in _FOCUS[min(step, len(_FOCUS) - 1)])
    spoken = signals.recent[:_CONVERSATION_MESSAGES] if len(signals.recent) > 1 else []
    texts = [
        *([(weight, match.text) for weight, match in slot] for slot in messages),
        [(1.0, " ".join(parts[start:end]))],
        [(len(spoken) ** -0.5, match.text) for _, match in spoken],
    ]
    return Slots(messages, texts)


def text_terms(text: str) -> tuple[Ids, Floats]:
    """Words and word pairs, with their damped counts."""
    single = words(text)
    counts = Counter(_ids([*single, *map(" ".join, pairwise(single))]).tolist())
    damped = 1 + np.log(np.array(list(counts.values()), np.float32))
    return np.array(list(counts), np.uint32), damped


def history_terms(conversation: Conversation) -> Ids:
    turn, calls = conversation.turn_calls, conversation.calls
    before_last, last = ["", "", *calls][-2:]
    moment = "within a turn" if turn else "at a turn's start"
    terms = [
        "always",
        f"step {min(len(turn), _LAST_STEP_NUMBER)}",
        f"last {last}",
        f"last {last} {moment}",
        f"before last {before_last}",
        f"last two {before_last} {last}",
        *(f"this turn {name}" for name in dict.fromkeys(turn)),
        *(f"ever {name}" for name in dict.fromkeys(calls)),
        *([f"failed {last}"] if conversation.last_call_failed else []),
    ]
    return _ids(terms)


def _ids(terms: Iterable[str]) -> Ids:
    return np.array([zlib.crc32(term.encode(errors="replace")) for term in terms], np.uint32)


@dataclass(frozen=True, slots=True)
class Vocabulary:
    ids: Ids
    """Sorted."""
    rarity: Floats

    def find(self, ids: Ids) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """Gives the rows of the known ids, and which ids those are."""
        rows = self.ids.searchsorted(ids)
        known = rows < len(self.ids)
        known[known] = self.ids[rows[known]] == ids[known]
        return rows[known], known

    def tf_idf(self, ids: Ids, counts: Floats) -> tuple[NDArray[np.intp], Floats]:
        rows, known = self.find(ids)
        return rows, unit(counts[known] * self.rarity[rows])
