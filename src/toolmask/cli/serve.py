"""`toolmask serve`."""

from typing import TYPE_CHECKING, Any

import click

from toolmask.cli.options import setting_options
from toolmask.core.errors import needing
from toolmask.settings import SETTINGS, Settings

if TYPE_CHECKING:
    from starlette.types import ASGIApp


@click.command()
@setting_options(*SETTINGS)
def serve(**options: Any) -> None:
    """Run the gateway. Give keys as variables, not as flags."""
    with needing("serve"):
        from toolmask.server.factory import build_app
        from toolmask.server.process import listen, run
    settings = Settings.among(options)
    app, listener = build_app(settings), listen(settings.host, settings.port)
    address = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{address}:{listener.getsockname()[1]}"
    click.echo(f"Listening on {url} with the {settings.rules.policy} policy", err=True)
    run(app, listener)


def make_app(*arguments: str, **timing: Any) -> "ASGIApp":
    """Gives the app that `toolmask serve ARGUMENTS` would run. `timing` is as for `build_app`."""
    with needing("serve"):
        from toolmask.server.factory import build_app
    with serve.make_context("serve", list(arguments)) as context:
        return build_app(Settings.among(context.params), **timing)
