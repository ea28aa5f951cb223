"""`toolmask eval`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from toolmask.cli.ask_options import ask_options, asked, is_asking
from toolmask.cli.catalogs import GivenTools, tools_option
from toolmask.cli.logs import progress, read, unmasked
from toolmask.cli.options import SELECTOR_SETTINGS, option, setting_options
from toolmask.core.errors import SetupError
from toolmask.evaluation.bill import Biller
from toolmask.evaluation.page import as_html
from toolmask.evaluation.questions import questions
from toolmask.evaluation.report import evaluate
from toolmask.evaluation.tables import as_text
from toolmask.loading import load_selector
from toolmask.settings import Settings

DEFAULT_MODEL = "us.anthropic.claude-haiku-5-5"


@click.command("eval")
@click.argument("sources", metavar="LOG...", nargs=-1, required=True)
@tools_option("The catalog, in place of each record's own.")
@option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write it as a page.")
@option(
    "--model",
    help="The model to ask, and whose prices and cache the bill uses. "
    f"Without it: an upstream URL's only one, or {DEFAULT_MODEL}.",
)
@option(
    "--sample",
    type=click.IntRange(min=1),
    help="Only this many steps, from randomly chosen conversations.",
)
@option("--seed", type=int, default=0, help="Chooses the sample.")
@ask_options
@setting_options(
    "loading", "wait_tokens", "control", "pin", "max_tools", "max_context_tokens", "profiles"
)
@setting_options(*SELECTOR_SETTINGS)
def evaluate_command(
    sources: tuple[str, ...],
    tools: GivenTools,
    as_json: bool,
    html: Path | None,
    model: str | None,
    sample: int | None,
    seed: int,
    **options: Any,
) -> None:
    """Replay logs, and say whether masking is safe and worthwhile for them.

    With --upstream URL, also ask that model at each step, with all tools and with fewer.
    """
    asks = is_asking(options)
    definitions = tools.definitions
    settings = Settings.among(options)
    selector = load_selector(settings)
    logs = read(sources, tools.files)
    judged = chosen = unmasked(logs)
    steps = questions(judged, definitions, sample, seed) if asks or sample else []
    if sample:
        chosen = [judged[number] for number in dict.fromkeys(step.conversation for step in steps)]
    if not (asks and options["upstream"] != "bedrock"):
        model = model or DEFAULT_MODEL
    answers = asked(selector, steps, model, options) if asks else None
    model = answers.model if answers else model or DEFAULT_MODEL
    biller = Biller(selector, settings.rules, model, settings.profiles.of(model))
    report = evaluate(selector, chosen, definitions, biller, progress)
    left_out = {
        "records that could not be used": logs.left_out,
        "masked conversations": len(logs.conversations) - len(judged),
    }
    warnings = [f"{what} are left out: {count:,}" for what, count in left_out.items() if count]
    warnings += answers.warnings if answers else []
    report = replace(report, warnings=[*report.warnings, *warnings], answers=answers)
    click.echo(json.dumps(asdict(report)) if as_json else as_text(report))
    if html:
        try:
            html.write_bytes(as_html(report))
        except OSError as error:
            raise SetupError(f"cannot write {html}: {error.strerror}") from error
