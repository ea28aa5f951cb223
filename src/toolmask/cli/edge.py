"""`toolmask edge`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from toolmask.cli.deployment import agent_option
from toolmask.cli.logs import say
from toolmask.cli.options import F, find_stack, option, setting_option, stage_option, with_options
from toolmask.cli.serve import make_app
from toolmask.core.errors import SetupError, needing
from toolmask.core.keys import DEFAULT_NAME
from toolmask.selection.artifact import read_artifact
from toolmask.selection.encoder_files import locate_encoder
from toolmask.selector import Selector
from toolmask.settings import URL

if TYPE_CHECKING:
    from toolmask.edge.device import Device

_PYTHONS = ("3.11", "3.12", "3.13", "3.14")
_S3_SECONDS = 15
_path = click.Path(path_type=Path)


def _source_options(command: F) -> F:
    explanation = "The s3:// URL of the published artifacts, in place of asking the stack."
    releases = setting_option("releases", explanation)
    return with_options(command, stage_option, agent_option, releases)


def _prefix_option(command: F) -> F:
    explanation = "The installation's folder."
    return option("--prefix", type=_path, default="/opt/toolmask", help=explanation)(command)


@click.group()
def edge() -> None:
    """Run on a Jetson, beside a local model, with no network."""


@edge.command()
@option("--artifact", metavar="DIR", help="A folder or s3:// URL. Without it: the live one.")
@_source_options
@option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="A .tar.gz.")
@click.option(
    "--python",
    "pythons",
    type=click.Choice(_PYTHONS),
    multiple=True,
    default=_PYTHONS[:2],
    show_default=True,
    help="The device's Python versions to carry wheels for.",
)
@option("--machine", type=click.Choice(["aarch64", "x86_64"]), default="aarch64")
@option("--encoder-dir", type=_path, metavar="DIR", help="In place of the encoder's download.")
def build(
    artifact: str | None,
    stage: str,
    releases: str | None,
    agent: str | None,
    out: Path,
    pythons: tuple[str, ...],
    machine: str,
    encoder_dir: Path | None,
) -> None:
    """Pack an artifact, the encoder, wheels, an installer and a service into one archive."""
    with needing("edge"):
        import pip  # noqa: F401 (part of the extra)

        from toolmask.edge.bundle import FOLDER, build_bundle
    with _folder(artifact or _live_url(stage, releases, agent)) as folder:
        (selector := Selector.load(folder, encoder_dir=encoder_dir)).check()
        encoder = locate_encoder(folder=encoder_dir)
        say(f"Fetching {machine} wheels for Python {', '.join(pythons)}.")
        build_bundle(folder, encoder, pythons, machine, out)
    click.echo(f"Wrote {out}: artifact {selector.version}, {out.stat().st_size / 2**20:.0f} MiB.")
    click.echo(f"On the device: tar xf {out.name} && sudo {FOLDER}/install.sh")


@edge.command(hidden=True)
@_prefix_option
@click.option("--upstream", metavar="URL", help="The model server. At first: llama.cpp's.")
@click.option("--model", help="The local model, which then answers for any that a client names.")
@click.option("--port", type=click.IntRange(1, 65535), help="The gateway's own. At first: 8000.")
@click.option("--no-service", is_flag=True, help="Leave systemd alone.")
def install(
    prefix: Path, upstream: str | None, model: str | None, port: int | None, no_service: bool
) -> None:
    """Install or upgrade from a bundle. Settings that are not given stay as they are."""
    names = ("TOOLMASK_BUNDLE", "TOOLMASK_SITE", "TOOLMASK_PYTHON")
    if not all(name in os.environ for name in names):
        raise SetupError("run the bundle's install.sh")
    if upstream and not URL.fullmatch(upstream):
        raise SetupError("--upstream must be a URL such as http://127.0.0.1:11434/v1")
    if model and (not model.isprintable() or set(model) & set(", '")):
        raise SetupError("--model cannot hold a space, a comma or a quote")
    bundle, site, python = (Path(os.environ.pop(name)) for name in names)
    given = {"UPSTREAM": upstream, "ALIASES": model and f"*={model}", "PORT": port}
    changes = {f"TOOLMASK_{name}": str(value) for name, value in given.items() if value}
    device = _device(prefix)
    _report(device, device.install(site, bundle / "artifact", python, changes, not no_service))


@edge.command()
@_source_options
@_prefix_option
def update(stage: str, releases: str | None, agent: str | None, prefix: Path) -> None:
    """On the device: take the published artifact, and keep the one it replaces."""
    device = _device(prefix)
    installed = read_artifact(device.current / "artifact").version
    if not (url := _live_url(stage, releases, agent)).endswith(f"/{installed}"):
        with _folder(url) as folder:
            if read_artifact(folder).version != installed:
                _report(device, device.update(folder))
                return
    click.echo(f"{installed} is already current.")


@edge.command()
@_prefix_option
def rollback(prefix: Path) -> None:
    """On the device: go back to the release before the last install or update."""
    device = _device(prefix)
    _report(device, device.roll_back())


@edge.command(hidden=True)
def check() -> None:
    """Fail unless `toolmask serve` would start and rank, with the settings as they are."""
    make_app()
    Selector.load(os.environ.get("TOOLMASK_ARTIFACT", ".")).check()


def _device(prefix: Path) -> "Device":
    with needing("serve"):
        from toolmask.edge.device import Device
    return Device(prefix)


def _report(device: "Device", version: str) -> None:
    if device.service.is_installed:
        click.echo(f"{version} is serving at {device.service.url}.")
    else:
        click.echo(f"{version} is current. Start it with: {device.prefix}/current/toolmask serve")


def _live_url(stage: str, releases_url: str | None, agent: str | None) -> str:
    with needing("serve"):
        from toolmask.stores.releases import Releases
        from toolmask.stores.s3 import S3
    stack = None if releases_url else find_stack(stage)
    url = stack.output("Releases") if stack else str(releases_url)
    releases = Releases(url, S3(_S3_SECONDS), agent or DEFAULT_NAME)
    if version := releases.effective().version:
        return releases.url(version)
    if stack and "DeployedArtifact" in stack.outputs:
        return stack.outputs["DeployedArtifact"]
    raise SetupError(f"nothing is published at {url}; run `toolmask publish` first")


@contextmanager
def _folder(artifact: str) -> Iterator[Path]:
    if not artifact.startswith("s3://"):
        yield Path(artifact)
        return
    from toolmask.stores.s3 import S3

    with S3(_S3_SECONDS).artifact_copy(artifact) as folder:
        yield folder
