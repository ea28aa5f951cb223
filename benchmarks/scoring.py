"""One way to score every selector, ours or a peer's."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.data import DataSet
from toolmask import Reason, Selector
from toolmask.core.conversation import Conversation
from toolmask.evaluation.intervals import Estimate, mean, share
from toolmask.protocols.tools import read_tools

Choose = Callable[[Conversation], tuple[Sequence[str], Collection[str]]]
"""Gives the tools best first, perhaps not all of them, and those that are shown."""


@dataclass(frozen=True)
class Score:
    steps: int
    top_1: Estimate
    top_5: Estimate
    mrr: Estimate
    recall: Estimate
    shown: Estimate
    token_share: float
    shown_whole: float
    curve: list[tuple[float, float]]
    """Share of tokens and recall of the best k tools, for each k."""


def choosing_with(selector: Selector, data: DataSet) -> Choose:
    def choose(conversation: Conversation) -> tuple[list[str], list[str]]:
        selection = selector.select(conversation, data.tools)
        if selection.reason is Reason.SELECTOR_FAILED:
            raise RuntimeError("the selector failed")
        return [name for name, _ in selection.ranking], selection.names

    return choose


def score(choose: Choose, data: DataSet) -> Score:
    tokens = {tool.name: tool.tokens for tool in read_tools(data.tools)}
    total, cumulative, rows = sum(tokens.values()), np.zeros(len(tokens)), []
    for number, logged in enumerate(data.logs):
        for before, called in logged.steps():
            best, shown = choose(before)
            ranking = list(dict.fromkeys([*best, *tokens]))
            cumulative += np.cumsum([tokens[name] for name in ranking]) / total
            size = sum(tokens[name] for name in shown) / total
            rows.append((number, ranking.index(called) + 1, called in shown, len(shown), size))
    groups, ranks, hits, counts, sizes = zip(*rows, strict=True)
    recalls = np.bincount(ranks, minlength=len(tokens) + 1)[1:].cumsum() / len(rows)
    return Score(
        steps=len(rows),
        top_1=share([rank == 1 for rank in ranks], groups),
        top_5=share([rank <= 5 for rank in ranks], groups),
        mrr=mean([1 / rank for rank in ranks], groups),
        recall=share(hits, groups),
        shown=mean(counts, groups),
        token_share=float(np.mean(sizes)),
        shown_whole=counts.count(len(tokens)) / len(rows),
        curve=list(zip((cumulative / len(rows)).tolist(), recalls.tolist(), strict=True)),
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
