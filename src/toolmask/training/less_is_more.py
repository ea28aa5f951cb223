"""Builds Less-is-More's Level 2: groups of tools that are used together."""

import logging
import random
from collections import defaultdict
from dataclasses import asdict

import numpy as np

from toolmask.selection.encoder import unit
from toolmask.selection.methods.dtdr import request_text
from toolmask.training.clustering import agglomerated
from toolmask.training.demonstrations import Fitted, Task
from toolmask.training.imagined_plans import Imaginer, Plans

_log = logging.getLogger("toolmask")
_REQUESTS_PER_GROUP = 5
_MOST_REQUESTS = 4000  # Agglomerative clustering is quadratic.

_Requests = dict[str, set[int]]
"""Each request, with the rows of the tools that it needs."""


def train_less_is_more(task: Task) -> Fitted:
    logged: _Requests = defaultdict(set)
    for step in task.steps:
        logged[request_text(step.before)].add(step.called)
    plans = Plans()
    if task.writer:
        plans = Imaginer(task.tools, task.catalog, logged).write(task.writer, task.progress)
        if not plans.calls:
            _log.warning("the Recommender's model wrote no usable requests for Level 2")
    written = {text: set(task.catalog.rows(names)) for text, names in plans.calls.items()}
    sample = random.Random(0).sample(list(logged.items()), min(len(logged), _MOST_REQUESTS))
    requests = [*written.items(), *sample][:_MOST_REQUESTS]
    vectors = np.array(
        [task.encoder.embed(text) for text, _ in task.progress(requests, "Embedding")]
    )
    groups = agglomerated(vectors, _REQUESTS_PER_GROUP)
    centres = np.zeros((len(groups), task.catalog.vectors.shape[1]), np.float32)
    members = np.zeros((len(groups), task.catalog.size), bool)
    for number, group in enumerate(groups):
        centres[number] = unit(vectors[group].mean(axis=0))
        members[number, [row for index in group for row in requests[index][1]]] = True
    measured = {"written_requests": len(written), "writer_usage": asdict(plans.usage)}
    return Fitted({"centres": centres, "members": members}, measured=measured)
