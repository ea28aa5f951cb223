"""From logged conversations to an artifact."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from toolmask.core.errors import InputError
from toolmask.core.logged import Logged
from toolmask.core.model import TextModel
from toolmask.core.progress import Progress, no_progress
from toolmask.core.tool import Tool
from toolmask.selection.artifact import Artifact
from toolmask.selection.encoder import Encoder, text_id
from toolmask.selection.tool_index import ToolIndex
from toolmask.training.demonstrations import Demonstration, Fitted, Task, count_uses
from toolmask.training.dtdr import train_dtdr_clusters, train_dtdr_linear
from toolmask.training.fused import train_fused
from toolmask.training.less_is_more import train_less_is_more

# Training `fused` holds about 300 bytes for each pair of a step and a tool.
MOST_PAIRS = 30_000_000
_TRAINERS: dict[str, Callable[[Task], Fitted]] = {
    "fused": train_fused,
    "dtdr-l": train_dtdr_linear,
    "dtdr-c": train_dtdr_clusters,
    "less-is-more": train_less_is_more,
}


def train(
    logs: Sequence[Logged],
    tools: Sequence[Tool],
    encoder: Encoder,
    method: str = "fused",
    recall: float = 0.99,
    writer: TextModel | None = None,
    progress: Progress = no_progress,
) -> Artifact:
    """Trains an artifact. With no logs it is untrained, which suits only `less-is-more`."""
    if not tools:
        raise InputError("no tools: give --tools FILE, or logs that hold their definitions")
    # On one thread, sums run in one order, so the same input gives the same bytes.
    with threadpool_limits(1):
        catalog = ToolIndex(tools, encoder)
        ids = {text_id(text): encoder.embed(text) for text in catalog.embedded_texts}
        artifact = replace(
            Artifact.untrained(encoder.files.spec.name),
            tools=catalog.names,
            arrays={"text_ids": np.array([*ids], "u8"), "text_vectors": np.array([*ids.values()])},
        )
        if not logs and method != "less-is-more":
            return artifact
        used = _within_limit(logs, catalog.size)
        steps = _demonstrations(used, catalog)
        if logs and not steps:
            raise InputError("the logs have no call to any of these tools")
        untrained = artifact.untrained_method
        task = Task(steps, tools, catalog, encoder, untrained, recall, writer, progress)
        fitted = _TRAINERS[method](task)

    follows = Counter(([-1, *catalog.rows(step.before.calls)][-1], step.called) for step in steps)
    arrays = {
        **artifact.arrays,
        **fitted.arrays,
        "uses": count_uses(steps, catalog.size),
        "transitions": np.array([(*pair, n) for pair, n in follows.items()], "i8").reshape(-1, 3),
        "trained_on": np.unique(np.array([logged.identity for logged in used], "u8")),
    }
    measured = {"conversations": len(used), "steps": len(steps), **fitted.measured}
    return replace(
        artifact, method=method, parameters=fitted.parameters, measured=measured, arrays=arrays
    )


def _within_limit(logs: Sequence[Logged], tools: int) -> Sequence[Logged]:
    """Gives all of the logs, or a seeded sample of them that fits in memory."""
    pairs = tools * sum(len(logged.conversation.calls) for logged in logs)
    if pairs <= MOST_PAIRS:
        return logs
    return random.Random(0).sample(logs, max(len(logs) * MOST_PAIRS // pairs, 1))


def _demonstrations(logs: Sequence[Logged], catalog: ToolIndex) -> list[Demonstration]:
    steps = []
    for logged in logs:
        opening = next((m.text for m in logged.conversation.messages if m.role == "user"), "")
        group = text_id(opening)
        for said, name in logged.steps():
            before = said.without_reminders()
            steps += [
                Demonstration(before, row, group, logged.masked, logged.is_imagined)
                for row in catalog.rows([name])
            ]
    return steps
