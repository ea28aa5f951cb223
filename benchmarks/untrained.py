"""Recall and tokens of the untrained selector, with each set in the fit and left out of it."""

from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from benchmarks.data import DataSet, load, load_example, steps
from benchmarks.default_weights import IMPORTANCE, training_examples
from toolmask import Reason, Selector
from toolmask.training.shared_weights import fit_shared_weights

HEADER = (
    "| Set | Tools | Steps | Weights | Recall (95% interval) | Tool tokens | Tools shown "
    "| Top 1 | Top 5 | Shown whole |\n" + "|---" * 10 + "|"
)


def measure(selector: Selector, data: DataSet) -> Iterator[list[float]]:
    """Per conversation, the sums of: steps, hits, token share, tools, top 1, top 5, fallbacks."""
    for conversation in data.conversations:
        rows = []
        for before, called in steps(conversation):
            chosen = selector.select(before, data.tools)
            if chosen.reason is Reason.SELECTOR_FAILED:
                raise RuntimeError("the selector failed")
            best = [name for name, _ in chosen.ranking[:5]]
            share = chosen.tokens_shown / chosen.tokens_offered
            whole = chosen.reason is not Reason.SHORTLIST
            hit, shown = called in chosen.names, len(chosen.names)
            rows.append([1, hit, share, shown, called == best[0], called in best, whole])
        if rows:
            yield np.sum(rows, axis=0).tolist()


def report(name: str, weights: str, selector: Selector, data: DataSet) -> None:
    sums = np.array(list(measure(selector, data)))
    count = sums[:, 0].sum()
    _, recall, share, shown, top1, top5, whole = sums.sum(axis=0) / count
    # Steps of one conversation go together, so conversations are what is resampled.
    draws = sums[np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))].sum(axis=1)
    low, high = np.quantile(draws[:, 1] / draws[:, 0], [0.025, 0.975])
    click.echo(
        f"| {name} | {len(data.tools)} | {count:,.0f} | {weights} "
        f"| {recall:.3f} ({low:.3f}-{high:.3f}) | {share:.1%} | {shown:.0f} "
        f"| {top1:.3f} | {top5:.3f} | {whole:.1%} |"
    )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--split", type=click.Choice(["test", "train"]), default="test", help="Tune on train."
)
def main(data: Path, split: str) -> None:
    examples = training_examples(data)
    shipped = Selector()
    click.echo(HEADER)
    for name in IMPORTANCE:
        data_set = load(data / name, split)
        report(name, "shipped", shipped, data_set)
        weights = fit_shared_weights([examples[other] for other in examples if other != name])
        report(name, "set left out", Selector(weights=weights), data_set)
    if split == "test":
        report("bfcl-pool", "shipped; never in the fit", shipped, load(data / "bfcl-pool", split))
    report("example", "shipped; never in the fit", shipped, load_example())


if __name__ == "__main__":
    main()
