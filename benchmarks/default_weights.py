"""Fits the shipped default weights on the train splits, and writes them into the package."""

import json
import random
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from benchmarks.data import data_argument, load, load_plans
from toolmask.core.conversation import Conversation
from toolmask.core.logged import Logged
from toolmask.protocols.tools import read_tools, tool_list
from toolmask.selection.counts import Counts, Sighting
from toolmask.selection.encoder import Encoder, Floats
from toolmask.selection.encoder_files import DEFAULT_ENCODER, ENCODERS, locate_encoder
from toolmask.selection.habits import HABIT_WEIGHTS, read_habits
from toolmask.selection.signals import read_signals, softmax
from toolmask.selection.tool_index import ToolIndex
from toolmask.training.shared_weights import Examples, fit_shared_weights

# Real agents count most. A name that ends in /plans.txt is that folder's model-labelled plans.
IMPORTANCE = {
    "livemcp": 1.5,
    "traject": 0.7,
    "ultratool": 0.6,
    "sgd": 0.3,
    "bfcl-multi-turn": 1.0,
    "tau-airline": 0.3,
    "livemcp/plans.txt": 0.6,
    "mcp-servers/plans.txt": 0.6,
}
CONVERSATIONS = 300
# The fit is on English, where words carry half of the evidence. Across languages the cosines must
# carry all of it. Chosen on 80 model-labelled Japanese requests, apart from those of `examples/`.
COSINE_BOOST = {"paraphrase-multilingual-MiniLM-L12-v2": 2.3}
_SERVED = 150
WEIGHTS_FILE = Path(__file__).parent.parent / "src/toolmask/selection/default_weights.json"


def _samples(
    data: Path, encoder_name: str, conversations: int
) -> Iterator[tuple[str, ToolIndex, list[Logged]]]:
    encoder = Encoder(locate_encoder(encoder_name))
    unrelated = tool_list(json.loads((data / "github-mcp-tools.json").read_bytes()))
    for name in IMPORTANCE:
        train = load_plans((data / name).parent) if "/" in name else load(data / name, "train")
        # Only large catalogs are masked, so small ones are padded with unrelated tools.
        padding = unrelated if len(train.tools) < 100 else []
        logs = random.Random(0).sample(train.logs, min(conversations, len(train.logs)))
        yield name, ToolIndex(read_tools(train.tools + padding), encoder), logs


def _steps(logged: Logged, catalog: ToolIndex) -> Iterator[tuple[Conversation, int]]:
    return ((before, row) for before, called in logged.steps() for row in catalog.rows([called]))


def training_examples(
    data: Path, encoder_name: str = DEFAULT_ENCODER, conversations: int = CONVERSATIONS
) -> dict[str, Examples]:
    sets = {}
    for name, catalog, logs in _samples(data, encoder_name, conversations):
        steps = [step for logged in logs for step in _steps(logged, catalog)]
        signals = np.array([read_signals(before, catalog).values for before, _ in steps])
        sets[name] = Examples(signals, np.array([row for _, row in steps]), IMPORTANCE[name])
    return sets


def fitted_without(name: str, examples: dict[str, Examples]) -> dict[str, float]:
    """As for a catalog that was never seen: its plans are left out too."""
    folder = name.partition("/")[0]
    return fit_shared_weights([e for n, e in examples.items() if n.partition("/")[0] != folder])


def habit_weights(
    data: Path, encoder: str, conversations: int, examples: dict[str, Examples]
) -> dict[str, float]:
    """Each set is served in order, from no counts, on top of weights that have not seen it."""
    sets = []
    for name, catalog, logs in _samples(data, encoder, conversations):
        weights = np.array([*fitted_without(name, examples).values()], np.float32)
        described, counts, habits = (
            softmax(weights @ examples[name].signals),
            Counts(),
            list[Floats](),
        )
        for logged in logs[:_SERVED]:
            for before, _ in _steps(logged, catalog):
                chances = described[len(habits)]
                habits.append(read_habits(chances, before.calls, counts, catalog))
            answers = logged.conversation.answers
            for number, calls in enumerate(answers):
                counts.add(Sighting.of(answers[:number], calls, 0))
        called, start = examples[name].called[: len(habits)], np.log(described[: len(habits)])
        sets.append(Examples(np.array(habits), called, IMPORTANCE[name], start))
    return fit_shared_weights(sets, [*HABIT_WEIGHTS])


@click.command(help=__doc__)
@data_argument
@click.option("--encoder", type=click.Choice(list(ENCODERS)), default=DEFAULT_ENCODER)
@click.option("--conversations", default=CONVERSATIONS, help="The most to take of each set.")
def main(data: Path, encoder: str, conversations: int) -> None:
    examples = training_examples(data, encoder, conversations)
    weights = fit_shared_weights([*examples.values()])
    for name in weights:
        if name.endswith(("_description", "_name")):
            weights[name] = round(weights[name] * COSINE_BOOST.get(encoder, 1), 2)
    every = json.loads(WEIGHTS_FILE.read_bytes()) | {encoder: weights}
    WEIGHTS_FILE.write_text(json.dumps(every, indent=2) + "\n")
    click.echo(weights)
    click.echo(f"For habits.py: {habit_weights(data, encoder, conversations, examples)}")


if __name__ == "__main__":
    main()
