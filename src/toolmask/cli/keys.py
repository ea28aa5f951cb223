"""`toolmask keys`."""

import time
from typing import TYPE_CHECKING

import click

from toolmask.cli.options import find_stack, option, stage_option

if TYPE_CHECKING:
    from toolmask.operations.keys import Keys


def _keys(stage: str) -> "Keys":
    stack = find_stack(stage)
    from toolmask.operations.keys import Keys

    return Keys(stack)


@click.group()
def keys() -> None:
    """Create, list and revoke the keys of a deployment."""


@keys.command()
@click.argument("name")
@option(
    "--rate",
    type=click.FloatRange(0, 10_000, min_open=True),
    default=10.0,
    help="Requests a second.",
)
@option("--quota", type=click.IntRange(1, 2**31 - 1), default=100_000, help="Requests in a period.")
@option("--period", type=click.Choice(["day", "week", "month"]), default="month")
@stage_option
def create(name: str, rate: float, quota: int, period: str, stage: str) -> None:
    """Print a new key. It is stored only as a hash, so it cannot be shown again."""
    store = _keys(stage)
    from toolmask.operations.keys import Limits

    click.echo(store.create(name, Limits(rate, quota, period)))
    click.echo("Keep it now: it cannot be shown again. It works within a minute or two.", err=True)


@keys.command("list")
@stage_option
def list_keys(stage: str) -> None:
    """Print each key's name and limits."""
    entries = _keys(stage).entries()
    width = max((len(entry.name) for entry in entries), default=0)
    for entry in entries:
        if limits := entry.limits:
            day = time.strftime("%Y-%m-%d", time.gmtime(entry.created_at))
            terms = f"{limits.rate:g} a second, {limits.quota:,} a {limits.period}, created {day}"
        else:
            terms = "the stack's own key, with the tier's rate and no quota"
        click.echo(f"{entry.name:{width}}  {terms}")


@keys.command()
@click.argument("name")
@stage_option
def revoke(name: str, stage: str) -> None:
    """Stop a key from working."""
    _keys(stage).revoke(name)
    click.echo(f"Revoked {name}. It stops working within two minutes.")
