"""The figures of a replay, and what they mean for switching masking on."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from toolmask.core.errors import InputError
from toolmask.core.logged import Logged
from toolmask.core.model import Usage
from toolmask.core.progress import Progress, no_progress
from toolmask.core.selection import Reason
from toolmask.evaluation.bill import Bill, Biller
from toolmask.evaluation.intervals import Estimate, share
from toolmask.evaluation.model_report import ModelReport
from toolmask.evaluation.replay import CURVE_THRESHOLDS, NO_CALLS, Outcome, replay
from toolmask.selection.artifact import Artifact
from toolmask.selector import Selector

_SAFE_RECALL = 0.97
_LONGEST_PLAN = 6
_MISSED_TOOLS, _EXAMPLES = 10, 2


@dataclass(frozen=True, slots=True)
class Figures:
    steps: int
    recall: float
    top_1: float
    mrr: float
    f1: float
    """Of the shown set against the one tool that was called."""
    tools_shown: float
    tools_offered: float
    tokens_shown: float
    tokens_offered: float

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> "Figures":
        return cls(
            steps=len(outcomes),
            recall=fmean(o.hit for o in outcomes),
            top_1=fmean(o.rank == 1 for o in outcomes),
            mrr=fmean(1 / o.rank for o in outcomes),
            f1=fmean(2 * o.hit / (o.shown + 1) for o in outcomes),
            tools_shown=fmean(o.shown for o in outcomes),
            tools_offered=fmean(o.offered for o in outcomes),
            tokens_shown=fmean(o.tokens_shown for o in outcomes),
            tokens_offered=fmean(o.tokens_offered for o in outcomes),
        )

    @property
    def token_share(self) -> float:
        return self.tokens_shown / self.tokens_offered


@dataclass(frozen=True, slots=True)
class Missed:
    tool: str
    misses: int
    calls: int
    examples: list[dict[str, str]]


@dataclass(frozen=True, slots=True)
class Report:
    method: str
    artifact: str
    verdict: str
    warnings: list[str]
    conversations: int
    overall: Figures
    step_recall: Estimate
    conversation_recall: Estimate
    by_plan_length: dict[str, Figures]
    reasons: dict[str, int]
    most_missed: list[Missed]
    recommender_usage: Usage
    bill: Bill
    curve: list[tuple[float, float]]
    """(share of tool tokens, recall), as a plain threshold on the probability falls."""
    transitions: list[tuple[str | None, str, int]]
    """(previous tool, next tool, count): from training, or from these logs if there was none."""
    answers: ModelReport | None = None
    """Of a real model, if one was asked."""


def evaluate(
    selector: Selector,
    logs: Sequence[Logged],
    tools: list[Any] | None,
    biller: Biller,
    progress: Progress = no_progress,
) -> Report:
    billed = biller.billing(progress(logs, "Replaying"), tools)
    outcomes = list(replay(selector, billed, tools, biller.rules))
    if not outcomes:
        raise InputError(NO_CALLS)
    plans = defaultdict(list)
    for outcome in outcomes:
        plans[outcome.conversation].append(outcome)
    by_length: dict[int, list[Outcome]] = defaultdict(list)
    for plan in plans.values():
        by_length[min(len(plan), _LONGEST_PLAN)] += plan

    overall, bill = Figures.of(outcomes), biller.bill()
    recall = share([o.hit for o in outcomes], [o.conversation for o in outcomes])
    seen = count_trained_on(selector, [logs[number] for number in plans])
    return Report(
        method=selector.artifact.method,
        artifact=selector.version,
        verdict=_verdict(recall, bill, trained_on=seen > len(plans) / 10),
        warnings=_warnings(selector, logs, outcomes, seen, len(plans)),
        conversations=len(plans),
        overall=overall,
        step_recall=recall,
        conversation_recall=share([all(o.hit for o in plan) for plan in plans.values()], [*plans]),
        by_plan_length={
            f"{length}{'+' if length == _LONGEST_PLAN else ''}": Figures.of(by_length[length])
            for length in sorted(by_length)
        },
        reasons=dict(Counter(o.reason.value for o in outcomes).most_common()),
        most_missed=_most_missed(outcomes),
        recommender_usage=sum((o.usage for o in outcomes), Usage()),
        bill=bill,
        curve=_curve(outcomes),
        transitions=_transitions(selector.artifact, outcomes),
    )


def count_trained_on(selector: Selector, logs: Sequence[Logged]) -> int:
    trained_on = set(selector.artifact.arrays.get("trained_on", np.zeros(0)).tolist())
    return sum(logged.identity in trained_on for logged in logs)


def _verdict(recall: Estimate, bill: Bill, trained_on: bool) -> str:
    if trained_on:
        return "Cannot tell: the artifact was trained on these logs. Evaluate on others."
    if recall.value < _SAFE_RECALL:
        return (
            f"Keep masking off: it hides the needed tool in {1 - recall.value:.1%} of steps. "
            "Train fused on more logs like these, or with a higher --recall."
        )
    if not bill.saves:
        return "Keep masking off: it would save nothing."
    if recall.low < _SAFE_RECALL:
        return f"Too few steps to tell: recall may be as low as {recall.low:.1%}. Use more logs."
    return f"Switch masking on: it shows the needed tool in {recall.value:.1%} of steps."


def _warnings(
    selector: Selector, logs: Sequence[Logged], outcomes: list[Outcome], seen: int, total: int
) -> list[str]:
    unknown = sum(1 for logged in logs for _ in logged.steps()) - len(outcomes)
    failed = sum(o.reason is Reason.SELECTOR_FAILED for o in outcomes)
    warnings = [
        seen and f"{seen:,} of {total:,} conversations were trained on, which flatters the figures",
        unknown and f"calls of tools that were not offered are left out: {unknown:,}",
        failed and f"the selector failed, and showed every tool, in {failed:,} of the steps",
        selector.note,
    ]
    return [warning for warning in warnings if isinstance(warning, str)]


def _most_missed(outcomes: list[Outcome]) -> list[Missed]:
    calls, misses = Counter(o.called for o in outcomes), defaultdict(list)
    for outcome in outcomes:
        if not outcome.hit:
            misses[outcome.called].append({"source": outcome.source, "request": outcome.request})
    worst = sorted(misses, key=lambda tool: -len(misses[tool]))[:_MISSED_TOOLS]
    return [
        Missed(tool, len(misses[tool]), calls[tool], misses[tool][:_EXAMPLES]) for tool in worst
    ]


def _curve(outcomes: list[Outcome]) -> list[tuple[float, float]]:
    offered = [o.tokens_offered for o in outcomes]
    tokens = np.average([o.token_shares for o in outcomes], axis=0, weights=offered)
    recalls = np.mean([o.probability >= CURVE_THRESHOLDS for o in outcomes], axis=0)
    return list(
        dict.fromkeys(zip(tokens.round(4).tolist(), recalls.round(4).tolist(), strict=True))
    )


def _transitions(artifact: Artifact, outcomes: list[Outcome]) -> list[tuple[str | None, str, int]]:
    if len(learned := artifact.arrays.get("transitions", np.zeros(0))):
        names = artifact.tools
        edges = [(names[a] if a >= 0 else None, names[b], n) for a, b, n in learned.tolist()]
    else:
        edges = [
            (*pair, n) for pair, n in Counter((o.previous, o.called) for o in outcomes).items()
        ]
    return sorted(edges, key=lambda edge: -edge[2])
