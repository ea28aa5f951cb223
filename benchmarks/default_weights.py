"""Fits the shipped default weights on the train splits, and writes them into the package."""

import json
import random
from pathlib import Path

import click
import numpy as np

from benchmarks.data import data_argument, load
from toolmask.protocols.tools import read_tools, tool_list
from toolmask.selection.catalog import Catalog
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import DEFAULT_ENCODER, ENCODERS, locate_encoder
from toolmask.selection.signals import read_signals
from toolmask.training.shared_weights import Examples, fit_shared_weights

IMPORTANCE = {"ultratool": 1.0, "sgd": 0.4, "bfcl-multi-turn": 1.0, "tau-airline": 0.3}
CONVERSATIONS = 600
# The fit is on English, where words carry half of the evidence. Across languages the cosines must
# carry all of it. Chosen on 80 model-labelled Japanese requests, apart from those of `examples/`.
COSINE_BOOST = {"paraphrase-multilingual-MiniLM-L12-v2": 2.3}
WEIGHTS_FILE = Path(__file__).parent.parent / "src/toolmask/selection/default_weights.json"


def training_examples(
    data: Path, encoder_name: str = DEFAULT_ENCODER, conversations: int = CONVERSATIONS
) -> dict[str, Examples]:
    encoder = Encoder(locate_encoder(encoder_name))
    unrelated = tool_list(json.loads((data / "github-mcp-tools.json").read_bytes()))
    sets = {}
    for name, importance in IMPORTANCE.items():
        train = load(data / name, "train")
        # Only large catalogs are masked, so small ones are padded with unrelated tools.
        padding = unrelated if len(train.tools) < 100 else []
        catalog = Catalog(read_tools(train.tools + padding), encoder)
        count = min(conversations, len(train.logs))
        sample = [
            (read_signals(before, catalog).values, row)
            for logged in random.Random(0).sample(train.logs, count)
            for before, called in logged.steps()
            for row in catalog.rows([called])
        ]
        signals, rows = zip(*sample, strict=True)
        sets[name] = Examples(np.array(signals), np.array(rows), importance)
    return sets


@click.command(help=__doc__)
@data_argument
@click.option("--encoder", type=click.Choice(list(ENCODERS)), default=DEFAULT_ENCODER)
@click.option("--conversations", default=CONVERSATIONS, help="The most to take of each set.")
def main(data: Path, encoder: str, conversations: int) -> None:
    weights = fit_shared_weights(list(training_examples(data, encoder, conversations).values()))
    for name in weights:
        if name.endswith(("_description", "_name")):
            weights[name] = round(weights[name] * COSINE_BOOST.get(encoder, 1), 2)
    every = json.loads(WEIGHTS_FILE.read_bytes()) | {encoder: weights}
    WEIGHTS_FILE.write_text(json.dumps(every, indent=2) + "\n")
    click.echo(weights)


if __name__ == "__main__":
    main()
