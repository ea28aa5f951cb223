"""`toolmask agents`."""

import math
import time
from dataclasses import replace

import click

from toolmask.cli.deployment import Deployment, agent_option
from toolmask.cli.options import option, stage_option
from toolmask.cli.state import stored
from toolmask.core.errors import InputError
from toolmask.core.keys import DEFAULT_NAME
from toolmask.core.release import Release
from toolmask.settings import words

_INHERIT = "inherit"


@click.group()
def agents() -> None:
    """List a deployment's agents, and set their limits. An agent is a named key."""


@agents.command("list")
@stage_option
def list_agents(stage: str) -> None:
    """Print each agent's spend this month, and what is live for it."""
    deployment = Deployment(stage)
    from toolmask.stores.spend import add_spending

    rows = [("Agent", "Spent", "Budget", "Policy", "Artifact", "Captured", "Models")]
    with stored({"stage": stage}) as store:
        for name in deployment.agents():
            release = deployment.releases.for_agent(name).effective()
            policy = release.policy or deployment.stack.output("Policy")
            captures = "Capturing" in deployment.stack.outputs and release.captures is not False
            rows.append(
                (
                    name,
                    f"${add_spending(store, name, time.time()):,.2f}",
                    "none" if release.limit is None else f"${release.limit:,.2f}",
                    policy + f" for {release.share:.0%}" * (release.share < 1),
                    release.version or "deployed",
                    "yes" if captures else "no",
                    ",".join(release.models or ["all"]),
                )
            )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


@agents.command("set")
@agent_option
@option("--budget", metavar="DOLLARS", help=f"A month's, at list prices; or none, or {_INHERIT}.")
@click.option(
    "--models", help=f"Those of the stack's that it may use, with commas; * or {_INHERIT}."
)
@click.option("--capture", type=click.Choice(["on", "off", _INHERIT]), help="Of its conversations.")
@stage_option
def set_limits(
    agent: str | None, budget: str | None, models: str | None, capture: str | None, stage: str
) -> None:
    """Set an agent's limits. Without --agent, those of each agent that has none of its own."""
    if budget is models is capture is None:
        raise InputError("give --budget, --models or --capture")
    dollars, deployment = _dollars(budget or _INHERIT), Deployment(stage, agent)
    patterns = None if models in (None, _INHERIT) else tuple(words(models or ""))
    if patterns is not None:
        deployment.check_models(patterns)
    if capture == "on" and "Capturing" not in deployment.stack.outputs:
        raise InputError("the stack may not store conversations; deploy it with -c capture=true")

    def changed(release: Release) -> Release:
        return replace(
            release,
            budget=release.budget if budget is None else dollars,
            models=release.models if models is None else patterns,
            captures={None: release.captures, "on": True, "off": False}.get(capture),
        )

    deployment.releases.change(changed)
    whose = agent if agent not in (None, DEFAULT_NAME) else "every agent with none of its own"
    click.echo(f"Set for {whose}. Running functions take that up within a minute.")


def _dollars(text: str) -> float | None:
    if text in (_INHERIT, "none"):
        return None if text == _INHERIT else Release.NO_LIMIT
    try:
        if math.isfinite(dollars := float(text.removeprefix("$"))) and dollars >= 0:
            return dollars
    except ValueError:
        pass
    raise InputError(f"--budget is a number of dollars, none or {_INHERIT}")
