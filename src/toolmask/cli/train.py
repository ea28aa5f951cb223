"""`toolmask train`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from toolmask.cli.logs import agent_filter, progress, read, say
from toolmask.cli.options import MODEL_SETTINGS, option, setting_options
from toolmask.cli.tools_option import GivenTools, tools_option
from toolmask.core.errors import InputError, needing
from toolmask.core.logged import Logged
from toolmask.core.model import Usage
from toolmask.core.tool import Tool
from toolmask.loader import load_recommender
from toolmask.logs.reader import Logs
from toolmask.protocols.tools import read_tools
from toolmask.selection.artifact import UNTRAINED, Artifact, existing_files, write_artifact
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import DEFAULT_ENCODER, locate_encoder
from toolmask.selection.methods.registry import METHODS
from toolmask.selection.tool_index import ToolIndex
from toolmask.settings import Settings


@click.command()
@click.argument("sources", metavar="[LOG]...", nargs=-1)
@tools_option("The catalog, if the logs do not hold it.")
@option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    metavar="DIR",
    help="Where the artifact goes.",
)
@agent_filter
@option("--method", type=click.Choice(METHODS), default=METHODS[0])
@option(
    "--recall",
    type=click.FloatRange(0.5, 1, max_open=True),
    default=0.99,
    help="For fused: the share of steps in which the needed tool is to be shown.",
)
@option(
    "--imagine",
    metavar="MODEL",
    help="Have this model of the upstream write plans from the catalog, and train on them too.",
)
@setting_options(*MODEL_SETTINGS, "profiles")
def train(
    sources: tuple[str, ...],
    tools: GivenTools,
    out: Path,
    agent: str | None,
    method: str,
    recall: float,
    imagine: str | None,
    **options: Any,
) -> None:
    """Write an artifact from logs: files, folders or s3:// URLs, plain or gzipped."""
    with needing("train"):
        from toolmask.training.train import train as fit

    existing_files(out)  # Refuses someone else's folder before the work, not after it.
    chosen = Settings.among(options)
    files = locate_encoder(chosen.encoder or DEFAULT_ENCODER, chosen.encoder_dir)
    given = None if tools.definitions is None else read_tools(tools.definitions)
    logs = read(sources, tools.files, agent=agent) if sources else Logs()
    catalog = list(logs.tools.values()) if given is None else given
    offered = {tool.name for tool in catalog}
    unknown = Counter(n for c in logs.conversations for _, n in c.steps() if n not in offered)
    if unknown and catalog:
        names = ", ".join(name for name, _ in unknown.most_common(5))
        say(f"Calls left out, of tools that are not in the catalog: {unknown.total():,} ({names}).")

    if masked := sum(logged.masked for logged in logs.conversations):
        say(f"Masked conversations, which are learned from but set no threshold: {masked:,}.")

    writer, encoder = load_recommender(chosen), Encoder(files)
    imagined = _imagined(imagine, chosen, catalog, encoder, out) if imagine and catalog else []
    artifact = fit(
        logs.conversations + imagined, catalog, encoder, method, recall, writer, progress
    )
    version = write_artifact(artifact, files, out)
    click.echo(f"Wrote {out}: {artifact.method}, {len(catalog):,} tools, version {version}.")
    for line in _findings(
        artifact, len(logs.conversations + imagined), recall, has_writer=writer is not None
    ):
        click.echo(line)


def _imagined(
    model: str, settings: Settings, tools: list[Tool], encoder: Encoder, out: Path
) -> list[Logged]:
    from toolmask.training.imagined_plans import Imaginer, KeptAnswers, expected_usage

    writer = load_recommender(replace(settings, recommender=model))
    assert writer is not None
    imaginer = Imaginer(tools, ToolIndex(tools, encoder))
    kept = KeptAnswers(writer, model, out / "imagined.jsonl")
    due = [prompt for prompt in imaginer.prompts if kept.lacks(prompt)]
    if done := len(imaginer.prompts) - len(due):
        say(f"Answers kept from an earlier run: {done:,}.")

    def cost(usage: Usage) -> str:
        dollars = settings.profiles.of(model).dollars(usage.input_tokens, 0, usage.output_tokens)
        price = "at a price that is not known" if dollars is None else f"or ${dollars:,.3f}"
        return f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out, {price}"

    say(f"Asking {model} {len(due):,} times will take about {cost(expected_usage(due))}.")
    plans = imaginer.write(kept, progress)
    say(f"Plans: {len(plans.calls):,}, for {cost(plans.usage)}.")
    if plans.invalid_names:
        say(f"Names dropped, which are not in the catalog: {plans.invalid_names:,}.")
    if not plans.calls:
        raise InputError(f"{model} wrote no usable plan; try a larger model")
    return [Logged.imagined(request, calls) for request, calls in plans.calls.items()]


def _findings(artifact: Artifact, conversations: int, target: float, has_writer: bool) -> list[str]:
    if artifact.method == UNTRAINED:
        return ["With no logs, it holds only the tools' vectors, which make start-up faster."]
    measured = artifact.measured
    lines = [
        f"Trained on {measured['steps']:,} calls in {measured['conversations']:,} conversations."
    ]
    if measured["conversations"] < conversations:
        lines.append(f"That is a random sample of the {conversations:,}, to fit in memory.")
    if "recall" in measured:
        lines.append(
            f"On held-out folds: recall {measured['recall']:.1%}, "
            f"{measured['tools_shown']:.1f} tools shown, top-1 {measured['top_1']:.1%}."
        )
        if round(measured["recall"], 3) < target:
            lines.append(
                f"That falls short of the target of {target:.1%}. Train on more logs, "
                "or pin the tools that `toolmask eval` lists as missed."
            )
    if artifact.parameters.get("threshold") == 0:
        lines.append("These logs cannot vouch for that recall, so the untrained shortlist is kept.")
    if measured.get("unreadable_steps", 0) > measured["steps"] / 10:
        lines.append(
            f"The encoder could not read {measured['unreadable_steps']:,} of the steps, and shows "
            "every tool there. For other languages, choose the multilingual --encoder."
        )
    if has_writer and (usage := measured.get("writer_usage")):
        lines.append(
            f"The Recommender's model wrote {measured['written_requests']:,} requests, for "
            f"{usage['input_tokens']:,} tokens in and {usage['output_tokens']:,} out."
        )
    elif artifact.method == "less-is-more":
        lines.append("With no --recommender, Level 2 holds only the logs' own requests.")
    return lines
