"""Builds Less-is-More's Level 2: groups of tools that are used together."""

import json
import logging
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from difflib import SequenceMatcher

import numpy as np
from sklearn.cluster import AgglomerativeClustering

from toolmask.core.model import TextModel, Usage
from toolmask.selection.encoder import Floats, unit
from toolmask.selection.methods.dtdr import request_text
from toolmask.selection.text import PASSAGE_CHARS, words
from toolmask.training.demonstrations import Fitted, Task

_log = logging.getLogger("toolmask")
_TOOLS_PER_CATEGORY = 10
_SAMPLES = 10
_REQUESTS_PER_GROUP = 5
_MOST_REQUESTS = 4000  # Agglomerative clustering is quadratic.
_HIGHEST_OVERLAP = 0.7
_PROMPT = """These tools are available to an assistant:
{tools}

Requests that users have made:
{samples}

Write {count} new, varied requests that each need one or more of these tools. Answer with one JSON \
object on each line, as {{"request": "...", "tools": ["name", ...]}}, and nothing else."""

_Requests = dict[str, set[int]]
"""Each request, with the rows of the tools that it needs."""


def train_less_is_more(task: Task) -> Fitted:
    logged: _Requests = defaultdict(set)
    for step in task.steps:
        logged[request_text(step.before)].add(step.called)
    written, usage = _write_requests(task, task.writer, logged) if task.writer else ({}, Usage())
    sample = random.Random(0).sample(list(logged.items()), min(len(logged), _MOST_REQUESTS))
    requests = [*written.items(), *sample][:_MOST_REQUESTS]
    vectors = np.array(
        [task.encoder.embed(text) for text, _ in task.progress(requests, "Embedding")]
    )
    groups = _clusters(vectors, _REQUESTS_PER_GROUP)
    centres = np.zeros((len(groups), task.catalog.vectors.shape[1]), np.float32)
    members = np.zeros((len(groups), task.catalog.size), bool)
    for number, group in enumerate(groups):
        centres[number] = unit(vectors[group].mean(axis=0))
        members[number, [row for index in group for row in requests[index][1]]] = True
    measured = {"written_requests": len(written), "writer_usage": asdict(usage)}
    return Fitted({"centres": centres, "members": members}, measured=measured)


def _write_requests(task: Task, writer: TextModel, logged: _Requests) -> tuple[_Requests, Usage]:
    written: _Requests = {}
    total = Usage()
    categories = _clusters(task.catalog.vectors, _TOOLS_PER_CATEGORY)
    for category in task.progress(categories, "Writing requests"):
        samples = [text for text, rows in logged.items() if not rows.isdisjoint(category)][
            :_SAMPLES
        ]
        tools = (task.tools[row] for row in category)
        prompt = _PROMPT.format(
            tools="\n".join(f"- {t.name}: {t.description[:PASSAGE_CHARS]}" for t in tools),
            samples="\n".join(f"- {text}" for text in samples) or "(none yet)",
            count=2 * _SAMPLES,
        )
        answer, usage = writer(prompt)
        total += usage
        for text, names in _parse(answer):
            rows = set(task.catalog.rows(names))
            if rows and all(_rouge(text, other) <= _HIGHEST_OVERLAP for other in samples):
                written[text] = rows
                samples.append(text)
    if not written:
        _log.warning("the Recommender's model wrote no usable requests for Level 2")
    return written, total


def _parse(answer: str) -> Iterator[tuple[str, list[str]]]:
    for line in answer.splitlines():
        try:
            entry = json.loads(line.strip().rstrip(","))
            yield entry["request"].strip()[:PASSAGE_CHARS], [str(name) for name in entry["tools"]]
        except (AttributeError, LookupError, TypeError, ValueError):
            continue  # Models add fences and remarks.


def _rouge(first: str, second: str) -> float:
    """ROUGE-L's F-measure, with difflib's matching blocks as the common subsequence."""
    return SequenceMatcher(None, words(first), words(second), autojunk=False).ratio()


def _clusters(vectors: Floats, size: int) -> Sequence[list[int]]:
    if len(vectors) < 2 * size:
        return [list(range(len(vectors)))] if len(vectors) else []
    labels = AgglomerativeClustering(len(vectors) // size).fit_predict(vectors)
    return [np.flatnonzero(labels == label).tolist() for label in range(labels.max() + 1)]
