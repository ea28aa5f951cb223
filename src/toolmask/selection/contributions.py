"""What each signal added to a tool's score, in plain words."""

from collections.abc import Sequence

import numpy as np

from toolmask.core.conversation import Conversation
from toolmask.selection.artifact import Artifact
from toolmask.selection.signals import SIGNALS, read_signals
from toolmask.selection.tool_index import ToolIndex

# Signals that measure nearly the same have weights that offset each other, so they are told as one.
_GROUPS = {
    "meaning": ("request_description", "request_name", "context_description", "context_name"),
    "words": ("request_words", "context_words", "unmet_words", "like_verb", "whole_name"),
    "the last reply": ("reply_description", "reply_name", "reply_words"),
    "order of the clauses": ("best_clause", "unmet_clause", "next_clause"),
    "called before": (
        *("last_call", "called_this_turn", "called_earlier"),
        *("last_call_repeated", "last_call_failed"),
    ),
    "like the last call": ("like_last_call",),
    "like the topic": ("like_topic",),
    "a look-up": ("supplies_topic", "lookup", "lookup_first"),
    "a general tool": ("general", "saves_file"),
    "its server": ("server_size", "server_used"),
    "named": ("named",),
}
_LEARNED = "learned"


def contributions(
    artifact: Artifact,
    conversation: Conversation,
    catalog: ToolIndex,
    ranking: Sequence[tuple[str, float]],
) -> dict[str, dict[str, float]]:
    """Tells how far each signal sets each tool's log probability from the catalog's mean."""
    values = read_signals(conversation, catalog).values
    weights = artifact.untrained_method.weights
    parts = dict(
        zip(SIGNALS, weights[:, None] * (values - values.mean(1, keepdims=True)), strict=True)
    )
    rows = {group: np.sum([parts[name] for name in own], axis=0) for group, own in _GROUPS.items()}
    scores = np.log(catalog.spread(dict(ranking)) + 1e-30)
    rows[_LEARNED] = scores - scores.mean() - np.sum([*rows.values()], axis=0)
    return {
        name: {group: round(float(row[column]), 2) for group, row in rows.items()}
        for column, name in enumerate(catalog.names)
    }
