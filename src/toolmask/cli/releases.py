"""`toolmask publish`, `rollback` and `policy`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from toolmask.cli.logs import progress, read, say, unmasked
from toolmask.cli.options import find_stack, option, setting_options, stage_option
from toolmask.cli.tools_option import GivenTools, tools_option
from toolmask.core.errors import InputError, SetupError, needing
from toolmask.core.release import Release
from toolmask.evaluation.comparison import Measured, measure, objections
from toolmask.evaluation.replay import DEFAULT_MODEL
from toolmask.loading import load_selector
from toolmask.policy.rules import Policy
from toolmask.selector import Selector
from toolmask.settings import Settings

_SOON = "Running functions take that up within a minute."
_KEPT_VERSIONS = 50
_open = partial(load_selector, Settings())


class _Deployment:
    def __init__(self, stage: str) -> None:
        self.stack = find_stack(stage)
        with needing("serve"):
            from toolmask.stores.releases import Releases
            from toolmask.stores.s3 import S3
        self.releases = Releases(self.stack.output("Releases"), S3())

    def selector(self, version: str | None) -> Selector:
        """As a function would load it."""
        if version:
            return self.releases.load(version, _open)
        return _open(self.stack.outputs.get("DeployedArtifact"))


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
@stage_option
def publish(
    folder: Path, check: tuple[str, ...], tools: GivenTools, stage: str, **terms: Any
) -> None:
    """Upload an artifact, verify the copy, and make it the live one."""
    new = Selector.load(folder)
    new.check()
    deployment = _Deployment(stage)
    releases, version = deployment.releases, new.version
    if (live := releases.live().version) == version:
        deployment.selector(version)
        click.echo(f"{version} is already live on {deployment.stack.name}.")
        return
    if check:
        _check(new, deployment.selector(live), check, tools, terms)
    releases.upload(folder, version)
    deployment.selector(version)
    releases.change(lambda r: replace(r, versions=(*r.versions, version)[-_KEPT_VERSIONS:]))
    click.echo(f"{version} is live on {deployment.stack.name}, in place of {_named(live)}. {_SOON}")


def _check(
    new: Selector,
    live: Selector,
    logs: tuple[str, ...],
    tools: GivenTools,
    terms: dict[str, Any],
) -> None:
    definitions = tools.definitions
    conversations, model = unmasked(read(logs, tools.files)), terms["model"]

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
@stage_option
def rollback(to: str | None, stage: str) -> None:
    """Make the previous artifact the live one again."""
    deployment = _Deployment(stage)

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
    click.echo(f"{deployment.stack.name} is back on {_named(live)}. {_SOON}")


@click.command()
@click.argument("name", type=click.Choice([*(p.value for p in Policy), "deployed"]), required=False)
@option(
    "--share",
    type=click.FloatRange(0, 1),
    help="The share of new conversations under the policy; the rest get `cache`. Without it: 1.",
)
@stage_option
def policy(name: str | None, share: float | None, stage: str) -> None:
    """Show or change the policy. `cache` is the off switch; `deployed` is the stack's own."""
    deployment = _Deployment(stage)

    def changed(release: Release) -> Release:
        chosen = None if name == "deployed" else name or release.policy
        return replace(release, policy=chosen, share=1.0 if share is None else share)

    changes = name is not None or share is not None
    release = deployment.releases.change(changed) if changes else deployment.releases.live()
    current = release.policy or deployment.stack.output("Policy")
    state = f"{current} for {release.share:.0%} of conversations, with {_named(release.version)}"
    click.echo(f"{deployment.stack.name}: {state}.{f' {_SOON}' if changes else ''}")


def _named(version: str | None) -> str:
    return version or "the deployed selector"
