"""Fits the shipped default weights on the train splits, and writes them into the package."""

import json
import random
from pathlib import Path

import click
import numpy as np

from benchmarks.data import load, steps
from toolmask.formats.tools import read_tools, tool_list
from toolmask.selection.catalog import Catalog
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import locate_encoder
from toolmask.selection.signals import read_signals
from toolmask.training.shared_weights import Examples, fit_shared_weights

IMPORTANCE = {"ultratool": 1.0, "sgd": 0.4, "bfcl-multi-turn": 1.0, "tau-airline": 0.3}
CONVERSATIONS = 600
WEIGHTS_FILE = Path(__file__).parent.parent / "src/toolmask/selection/default_weights.json"


def training_examples(data: Path) -> dict[str, Examples]:
    encoder = Encoder(locate_encoder())
    unrelated = tool_list(json.loads((data / "github-mcp-tools.json").read_bytes()))
    sets = {}
    for name, importance in IMPORTANCE.items():
        train = load(data / name, "train")
        # Only large catalogs are masked, so small ones are padded with unrelated tools.
        padding = unrelated if len(train.tools) < 100 else []
        catalog = Catalog(read_tools(train.tools + padding), encoder)
        count = min(CONVERSATIONS, len(train.conversations))
        sample = [
            (read_signals(before, catalog).values, row)
            for conversation in random.Random(0).sample(train.conversations, count)
            for before, called in steps(conversation)
            for row in catalog.rows([called])
        ]
        signals, rows = zip(*sample, strict=True)
        sets[name] = Examples(np.array(signals), np.array(rows), importance)
    return sets


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    weights = fit_shared_weights(list(training_examples(data).values()))
    WEIGHTS_FILE.write_text(json.dumps(weights, indent=2) + "\n")
    click.echo(weights)


if __name__ == "__main__":
    main()
