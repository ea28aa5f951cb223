"""`toolmask counts`."""

import json
import time
from typing import TYPE_CHECKING, Any

import click

from toolmask.cli.options import option
from toolmask.cli.state import state_options, stored
from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.printing import printable
from toolmask.selection.counts import AFTER, USED, Counts

if TYPE_CHECKING:
    from toolmask.stores.counts import StoredCounts

_TOOLS, _NEXT = 15, 3


@click.group()
def counts() -> None:
    """Show or reset what a gateway has learned from the names of the tools that were called."""


@counts.command()
@option("--agent", metavar="NAME", help="Only this key's name, or this catalog:ID.")
@option("--json", "as_json", is_flag=True, help="Print every count as JSON.")
@state_options
def show(agent: str | None, as_json: bool, **options: Any) -> None:
    """Print each agent's most used tools, and what follows them."""
    with stored(options) as store:
        kept, names = _chosen(store, agent)
        read = {name: _figures(kept.read(name, may_sum=False)[0]) for name in names}
    if as_json:
        click.echo(json.dumps(read))
        return
    for name, figures in read.items():
        click.echo(f"{name}, conversations counted: {figures['conversations']:,}")
        for tool, share in [*figures["used"].items()][:_TOOLS]:
            after = ", ".join([*figures["after"][tool]][:_NEXT])
            front = " (front)" * (tool in figures["front"])
            click.echo(printable(f"  {share:4.0%}  {tool}{front}{f', then {after}' * bool(after)}"))
    if not read:
        click.echo("Nothing has been counted yet.")


@counts.command()
@option("--agent", metavar="NAME", help="A key's name, or a catalog:ID, as `counts show` has it.")
@option("--all", "everyone", is_flag=True, help="Every agent's.")
@state_options
def reset(agent: str | None, everyone: bool, **options: Any) -> None:
    """Forget what was counted. A running gateway follows within 30 seconds."""
    if bool(agent) == everyone:
        raise InputError("give --agent NAME or --all")
    with stored(options) as store:
        kept, names = _chosen(store, agent)
        for name in names:
            kept.reset(name)
    click.echo(f"Reset: {', '.join(names) or 'nothing'}.")


def _chosen(store: Any, agent: str | None) -> tuple["StoredCounts", list[str]]:
    from toolmask.stores.counts import StoredCounts

    kept = StoredCounts(store, time.time)
    names = sorted(owner.name for owner in kept.owners())
    if agent and agent not in names:
        raise InputError(f"no counts for {agent!r}; there are: {', '.join(names) or 'none'}")
    return kept, [agent] if agent else names


def _figures(counts: Counts) -> Json:
    def largest_first(row: dict[str, float], total: float) -> dict[str, float]:
        ordered = sorted(row.items(), key=lambda pair: -pair[1])
        return {name: round(min(count / total, 1), 3) for name, count in ordered}

    total = max(counts.recent_conversations, 1)
    used = largest_first(counts.row(USED), total)
    return {
        "conversations": counts.conversations,
        "front": counts.front,
        "used": used,
        "after": {name: largest_first(counts.row(AFTER, name), total) for name in ("", *used)},
    }
