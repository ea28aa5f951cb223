"""Recall and tokens of the untrained selector, with each set in the fit and left out of it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from benchmarks.data import DataSet, data_argument, load, load_example, load_plans
from benchmarks.default_weights import IMPORTANCE, fitted_without, training_examples
from benchmarks.scoring import choosing_with, print_table, score
from toolmask import Selector

COLUMNS = ("Tools", "Steps", "Recall", "Tool tokens", "Top-1", "Top-5", "Shown whole")


def figures(selector: Selector, data: DataSet) -> list[object]:
    s = score(choosing_with(selector, data), data)
    return [
        *(len(data.tools), f"{s.steps:,}", f"{s.recall:.3f}", f"{s.token_share:.1%}"),
        *(f"{s.top_1.value:.3f}", f"{s.top_5.value:.3f}", f"{s.shown_whole:.1%}"),
    ]


def rows(data: Path, split: str) -> Iterator[list[object]]:
    examples, shipped = training_examples(data), Selector()
    for name in IMPORTANCE:
        data_set = load_plans((data / name).parent) if "/" in name else load(data / name, split)
        yield [name, "shipped", *figures(shipped, data_set)]
        weights = fitted_without(name, examples)
        refitted = Selector(artifact=replace(shipped.artifact, default_weights=weights))
        yield [name, "set left out", *figures(refitted, data_set)]
    never = "shipped; never in the fit"
    if split == "test":
        yield ["bfcl-pool", never, *figures(shipped, load(data / "bfcl-pool", split))]
    yield ["example", never, *figures(shipped, load_example())]


@click.command(help=__doc__)
@data_argument
@click.option(
    "--split", type=click.Choice(["test", "train"]), default="test", help="Tune on train."
)
def main(data: Path, split: str) -> None:
    print_table(["Set", "Weights", *COLUMNS], rows(data, split))


if __name__ == "__main__":
    main()
