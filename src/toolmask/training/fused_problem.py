"""Turns demonstrations into the matrices that `fused` is fitted on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from toolmask.selection.encoder import Floats
from toolmask.selection.methods.fused_features import (
    Ids,
    Vocabulary,
    fill_slots,
    history_terms,
    text_terms,
)
from toolmask.selection.methods.method import Ranking
from toolmask.selection.signals import SIGNALS, read_signals
from toolmask.training.demonstrations import Task
from toolmask.training.softmax_model import FeatureBlock, Problem

# Chosen by cross-validation on the train splits (docs/benchmarks.md).
_VECTOR_L2, _TERM_L2, _HISTORY_L2 = 0.2, 0.4, 0.5
_FEWEST_MESSAGES_FOR_A_TERM = 2

_Mixture = tuple[tuple[int, float], ...]


@dataclass(frozen=True, slots=True)
class Evidence:
    """Holds what the shortlist needs of a step, beside its probabilities."""

    untrained: Ranking
    required: list[int]
    readable: bool
    request: Floats


@dataclass(frozen=True, slots=True)
class FusedProblem:
    problem: Problem
    """Its blocks are the history, then each of `vector_slots`, then each of `term_slots`."""
    vector_slots: list[int]
    """The logs fill only these slots."""
    term_slots: list[int]
    terms: Vocabulary
    history: Vocabulary
    evidence: list[Evidence]


class _Mixtures:
    """Holds a weighted sum of numbered texts for each slot of each step."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self._steps: list[list[_Mixture]] = []

    def add_step(self, slots: Iterable[Iterable[tuple[float, str]]]) -> None:
        number = self.numbers.setdefault
        self._steps.append(
            [tuple((number(text, len(self.numbers)), w) for w, text in slot) for slot in slots]
        )

    def blocks(self, features: Any, l2: float) -> dict[int, FeatureBlock]:
        """`features` has a row for each numbered text."""
        blocks = {}
        for slot, mixtures in enumerate(zip(*self._steps, strict=True)):
            if any(mixtures):
                distinct: dict[_Mixture, int] = {}
                rows = np.array([distinct.setdefault(m, len(distinct)) for m in mixtures])
                sums = [([n for n, _ in m], [w for _, w in m]) for m in distinct]
                blocks[slot] = FeatureBlock(_matrix(sums, len(self.numbers)) @ features, rows, l2)
        return blocks


def fused_problem(task: Task) -> FusedProblem:
    values = np.empty((len(SIGNALS), len(task.steps), task.catalog.size), np.float32)
    messages, texts, vectors, histories, evidence = _Mixtures(), _Mixtures(), {}, [], []
    barred = np.zeros(values.shape[1:], bool)
    for index, step in enumerate(task.progress(task.steps, "Embedding")):
        signals = read_signals(step.before, task.catalog)
        values[:, index] = signals.values
        barred[index, signals.calls] = step.is_imagined
        slots = fill_slots(signals, step.before)
        vectors.update({match.text: match.vector for slot in slots.messages for _, match in slot})
        messages.add_step([(w, match.text) for w, match in slot] for slot in slots.messages)
        texts.add_step(slots.texts)
        histories.append(history_terms(step.before))
        untrained = task.untrained.judge(signals)
        request = vectors[signals.request.text]
        evidence.append(Evidence(untrained, signals.required, signals.readable, request))

    counted = {text: text_terms(text) for text in texts.numbers}
    terms = _vocabulary([counted[text][0] for text in vectors], _FEWEST_MESSAGES_FOR_A_TERM)
    tf_idf = _matrix([terms.tf_idf(*counts) for counts in counted.values()], len(terms.ids))
    history = _vocabulary(histories, 1)
    marks = _matrix([(history.find(i)[0], np.ones(len(i))) for i in histories], len(history.ids))
    by_vector = messages.blocks(np.array([vectors[text] for text in messages.numbers]), _VECTOR_L2)
    by_term = texts.blocks(tf_idf, _TERM_L2)
    by_history = FeatureBlock(marks, np.arange(len(histories)), _HISTORY_L2)
    blocks = [by_history, *by_vector.values(), *by_term.values()]
    problem = Problem(
        values,
        blocks,
        np.array([step.called for step in task.steps]),
        barred,
        all(s.is_imagined for s in task.steps),
    )
    return FusedProblem(problem, list(by_vector), list(by_term), terms, history, evidence)


def _vocabulary(documents: Sequence[Ids], fewest: int) -> Vocabulary:
    ids, counts = np.unique(np.concatenate(documents), return_counts=True)
    rarity = 1 + np.log((1 + len(documents)) / (1 + counts))
    return Vocabulary(ids[counts >= fewest], rarity[counts >= fewest].astype(np.float32))


def _matrix(rows: Sequence[tuple[Any, Any]], width: int) -> Any:
    """Gives a sparse matrix from each row's columns and values."""
    offsets = np.cumsum([0, *(len(columns) for columns, _ in rows)])
    columns, values = (np.concatenate(part) for part in zip(*rows, strict=True))
    entries = values.astype(np.float32), columns.astype(np.int32), offsets
    return csr_array(entries, (len(rows), width))
