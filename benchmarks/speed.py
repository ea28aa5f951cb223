"""Time and memory, as ratios to the bare encoder in the same run."""

import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.data import DataSet, load
from toolmask import Selector
from toolmask.core.json_data import Json
from toolmask.protocols.tools import read_tools
from toolmask.selection.artifact import Artifact
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import locate_encoder
from toolmask.training.train import train

MESSAGES = 300
SHORT_WORDS = 10
LARGE_CATALOG = 5000


def rows(folder: Path) -> Iterator[list[str]]:
    training, test = load(folder, "train"), load(folder, "test")
    tenth = replace(training, logs=training.logs[: len(training.logs) // 10])
    _, small_seconds, small_mib = _in_new_process(tenth)
    artifact, seconds, mib = _in_new_process(training)
    encoder = Encoder(locate_encoder())
    said = {m.text for log in training.logs for m in log.conversation.messages if m.role == "user"}
    embedding = sum(_seconds(encoder.encode, text) for text in said)
    yield ["Training", f"{seconds:.1f} s", f"{embedding:.1f} s", f"{seconds / embedding:.2f}"]
    tenfold = f"{seconds:.1f} s", f"{small_seconds:.1f} s", f"{seconds / small_seconds:.1f}"
    yield ["Training time, against a tenth of the logs", *tenfold]
    tenfold = f"{mib:.0f} MiB", f"{small_mib:.0f} MiB", f"{mib / small_mib:.1f}"
    yield ["Training memory, against a tenth of the logs", *tenfold]

    first_calls = {before.request: name for log in test.logs for before, name in [*log.steps()][:1]}
    whole = dict([*first_calls.items()][:MESSAGES])
    short = {" ".join(text.split()[:SHORT_WORDS]): name for text, name in whole.items()}
    cases = [
        (f"{len(test.tools)} tools", test.tools, whole),
        (f"{len(test.tools)} tools, {SHORT_WORDS}-word messages", test.tools, short),
        (f"{LARGE_CATALOG:,} tools", _enlarged(test.tools), whole),
    ]
    for label, tools, requests in cases:
        yield from _selection_rows(label, Selector(artifact=artifact), encoder, tools, requests)


def _in_new_process(data: DataSet) -> tuple[Artifact, float, float]:
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(_train, data).result()


def _train(data: DataSet) -> tuple[Artifact, float, float]:
    """Also the seconds taken, and the MiB by which the process's peak grew."""
    encoder = Encoder(locate_encoder())
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    artifact = train(data.logs, read_tools(data.tools), encoder)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return artifact, time.perf_counter() - started, grown / 1024


def _selection_rows(
    case: str, selector: Selector, encoder: Encoder, tools: list[Json], first_calls: dict[str, str]
) -> Iterator[list[str]]:
    selector.select("Warm up", tools)
    bare, new, repeated = [], [], []
    for text, name in first_calls.items():
        request = {"role": "user", "content": text}
        call = {"role": "assistant", "tool_calls": [{"function": {"name": name}}]}
        result = {"role": "tool", "content": "ok"}
        bare.append(_seconds(encoder.encode, text))
        new.append(_seconds(selector.select, [request], tools))
        repeated.append(_seconds(selector.select, [request, call, result], tools))
    for label, times in (("A new message", new), ("A step with no new text", repeated)):
        ratio = median(ours / floor for ours, floor in zip(times, bare, strict=True))
        both = (f"{median(seconds) * 1000:.2f} ms" for seconds in (times, bare))
        yield [f"{label}, {case}", *both, f"{ratio:.2f}"]


def _enlarged(tools: list[Json]) -> list[Json]:
    """Numbered copies, whose shared words make the word index work hardest."""
    functions = [tools[n % len(tools)]["function"] for n in range(len(tools), LARGE_CATALOG)]
    return tools + [{"function": f | {"name": f"{f['name']}_{n}"}} for n, f in enumerate(functions)]


def _seconds(work: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started
