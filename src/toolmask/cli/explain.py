"""`toolmask explain`."""

import json
import time
from collections.abc import Iterator
from typing import Any

import click

from toolmask.cli.options import option
from toolmask.cli.state import state_options, stored
from toolmask.core.json_data import Json
from toolmask.core.printing import printable
from toolmask.gateway.explanations import explanations


@click.command()
@click.argument("request_id")
@option("--json", "as_json", is_flag=True, help="Print the steps as JSON.")
@state_options
def explain(request_id: str, as_json: bool, **options: Any) -> None:
    """Show what was loaded at each step of a request's conversation, and why.

    REQUEST_ID is the answer's x-toolmask-request-id header, and the log's request_id.
    """
    with stored(options) as store:
        steps = explanations(store, request_id.strip())
    if as_json:
        click.echo(json.dumps(steps))
        return
    if steps[0]["previous"]:
        click.echo("Earlier steps have expired.")
    for number, step in enumerate(steps, 1):
        click.echo("\n".join(map(printable, _lines(number, step))))


def _lines(number: int, step: Json) -> Iterator[str]:
    at = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(step["at"]))
    yield f"Step {number}, {at} UTC, {step['model']}, request {step['id']}"
    how = ", ".join(filter(None, (step["reason"], step["carrier"], step["carrier_fallback"])))
    yield f"  The model saw {step['shown']:,} of {step['offered']:,} tools ({how})."
    if weighing := step.get("weighing"):
        saves, costs, behind = (weighing[name] for name in ("saves", "costs", "behind"))
        yield (
            f"  At each call, hiding tools would save about {saves:,} input tokens, "
            f"and cost {costs:,} in loads, searches and writes to the cache."
        )
        if behind:
            yield f"  It is paused, since the bill is {behind:,} tokens over that of all tools."
    if step["learned_from"]:
        yield f"  The ranking had learned from {step['learned_from']:,} conversations."
    if step["front"]:
        yield f"  Always loaded: {', '.join(step['front'])}"
    for title, tools in (("Loaded ahead", step["ahead"]), ("It had to ask for", step["asked_for"])):
        yield from [f"  {title}:"] if tools else []
        yield from (f"    {chance:6.1%}  {name} ({why})" for name, why, chance in tools)
    extra = step["model_calls"] - 1
    yield f"  It called: {', '.join(step['called']) or 'nothing'}." + f" Extra calls: {extra}." * (
        extra > 0
    )
