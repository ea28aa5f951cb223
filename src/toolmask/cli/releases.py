"""`toolmask publish`, `rollback` and `policy`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from toolmask.cli.deployment import Deployment, agent_option
from toolmask.cli.logs import progress, read, say, unmasked
from toolmask.cli.options import option, setting_options, stage_option
from toolmask.cli.tools_option import GivenTools, tools_option
from toolmask.core.errors import InputError, SetupError
from toolmask.core.release import Release
from toolmask.evaluation.comparison import Measured, measure, objections
from toolmask.evaluation.replay import DEFAULT_MODEL
from toolmask.policy.rules import Policy
from toolmask.selector import Selector
from toolmask.settings import Settings

_SOON = "Running functions take that up within a minute."
_KEPT_VERSIONS = 50


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@option(
    "--check",
    metavar="LOG",
    multiple=True,
    help="Refuse it if it is clearly worse than the live one on these logs.",
)
@tools_option("For --check: the catalog, if the logs lack it.")
@option("--model", default=DEFAULT_MODEL, help="For --check: the model whose cache is assumed.")
@setting_options("profiles")
@agent_option
@stage_option
def publish(
    folder: Path,
    check: tuple[str, ...],
    tools: GivenTools,
    agent: str | None,
    stage: str,
    **terms: Any,
) -> None:
    """Upload an artifact, verify the copy, and make it the live one."""
    new = Selector.load(folder)
    new.check()
    deployment = Deployment(stage, agent)
    releases, version = deployment.releases, new.version
    if (live := releases.live().version) == version:
        deployment.selector(version)
        click.echo(f"{version} is already live on {deployment.title}.")
        return
    if check:
        _check(new, deployment.selector(live), check, tools, terms | {"agent": agent})
    releases.upload(folder, version)
    deployment.selector(version)
    releases.change(lambda r: replace(r, versions=(*r.versions, version)[-_KEPT_VERSIONS:]))
    click.echo(f"{version} is live on {deployment.title}, in place of {_named(live)}. {_SOON}")


def _check(
    new: Selector,
    live: Selector,
    logs: tuple[str, ...],
    tools: GivenTools,
    terms: dict[str, Any],
) -> None:
    definitions = tools.definitions
    conversations, model = unmasked(read(logs, tools.files, agent=terms["agent"])), terms["model"]

    def measured(selector: Selector) -> Measured:
        found = measure(
            selector,
            conversations,
            definitions,
            model,
            Settings.among(terms).profiles,
            progress,
        )
        costs = ", ".join(f"{cost:.2f} {spacing}" for spacing, cost in found.costs.items())
        say(f"{selector.version}: recall {found.recall:.1%}; cost against all tools {costs}.")
        if found.trained_on:
            say(f"Warning: it was trained on {found.trained_on:,} of these, which flatters it.")
        return found

    if reasons := objections(measured(new), measured(live)):
        raise InputError(f"{new.version} is not published: {'; '.join(reasons)}")


@click.command()
@option("--to", metavar="VERSION", help="Any published version, in place of the previous one.")
@agent_option
@stage_option
def rollback(to: str | None, agent: str | None, stage: str) -> None:
    """Make the previous artifact the live one again."""
    deployment = Deployment(stage, agent)

    def moved_back(release: Release) -> Release:
        if not release.versions and not to:
            raise SetupError("nothing is published, so there is nothing to roll back")
        versions = release.versions[:-1]
        if to:
            versions = (*(versions[: versions.index(to)] if to in versions else versions), to)
        try:
            deployment.selector(versions[-1] if versions else None)
        except SetupError as error:
            earlier = ", ".join(reversed(release.versions[:-1])) or "none"
            raise SetupError(
                f"{error}. Nothing changed; earlier versions, for --to: {earlier}"
            ) from error
        return replace(release, versions=versions)

    live = deployment.releases.change(moved_back).version
    click.echo(f"{deployment.title} is back on {_named(live)}. {_SOON}")


@click.command()
@click.argument("name", type=click.Choice([*(p.value for p in Policy), "deployed"]), required=False)
@option(
    "--share",
    type=click.FloatRange(0, 1),
    help="The share of new conversations under the policy; the rest get `cache`. Without it: 1.",
)
@agent_option
@stage_option
def policy(name: str | None, share: float | None, agent: str | None, stage: str) -> None:
    """Show or change the policy. `cache` is the off switch; `deployed` drops the change."""
    deployment = Deployment(stage, agent)

    def changed(release: Release) -> Release:
        chosen = None if name == "deployed" else name or release.policy
        return replace(release, policy=chosen, share=1.0 if share is None else share)

    changes = name is not None or share is not None
    if changes:
        deployment.releases.change(changed)
    release = deployment.releases.effective()
    current = release.policy or deployment.stack.output("Policy")
    state = f"{current} for {release.share:.0%} of conversations, with {_named(release.version)}"
    click.echo(f"{deployment.title}: {state}.{f' {_SOON}' if changes else ''}")
    if not agent and (own := deployment.releases.with_own_policy()):
        say(f"These agents keep a policy of their own; give --agent: {', '.join(own)}.")


def _named(version: str | None) -> str:
    return version or "the default selector"
