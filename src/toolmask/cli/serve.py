"""`toolmask serve`."""

import socket
from typing import TYPE_CHECKING, Any

import click

from toolmask.cli.options import needing, option, option_fields
from toolmask.cli.selector_options import SelectorOptions, selector_options
from toolmask.core.errors import SetupError
from toolmask.policy import Policy

if TYPE_CHECKING:
    from starlette.applications import Starlette


def _comma_separated(context: click.Context, parameter: click.Parameter, value: str) -> list[str]:
    return (value or "").replace(",", " ").split()


@click.command()
@option("--host", default="127.0.0.1", help="Any address but loopback needs --keys.")
@option("--port", type=click.IntRange(0, 65535), default=8000, help="0 picks a free one.")
@option(
    "--policy",
    type=click.Choice([policy.value for policy in Policy]),
    default=Policy.OBSERVE.value,
    help="observe sends every tool and logs what masking would do; every-step masks.",
)
@option("--models", callback=_comma_separated, help="Allowed models, as patterns with commas.")
@option("--keys", callback=_comma_separated, help="Keys that callers must send, with commas.")
@option("--table", help="A DynamoDB table for the steps, in place of memory.")
@option("--session-ttl", type=click.IntRange(min=1), default=86_400, help="Seconds a step is kept.")
@selector_options
def serve(**options: Any) -> None:
    """Run the gateway for OpenAI and Converse clients. Give keys as variables, not as flags."""
    app = _app(options)
    import uvicorn

    host = options["host"]
    listener = listen(host, options["port"])
    address = f"[{host}]" if ":" in host else host
    url = f"http://{address}:{listener.getsockname()[1]}"
    click.echo(f"Listening on {url} with the {options['policy']} policy", err=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off")).run([listener])


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    # Accepted sockets inherit this. Without it each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def make_app(*arguments: str) -> "Starlette":
    """The app that `toolmask serve ARGUMENTS` would run, for a host that listens itself."""
    return _app(serve.make_context("serve", list(arguments)).params)


def _app(options: dict[str, Any]) -> "Starlette":
    with needing("serve"):
        import uvicorn  # noqa: F401 (part of the extra)

        from toolmask.server.wiring import Settings, build_app
    selector = option_fields(SelectorOptions, options).selector
    return build_app(option_fields(Settings, options), selector)
