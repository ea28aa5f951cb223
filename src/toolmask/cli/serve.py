"""`toolmask serve`."""

import re
import socket
from typing import TYPE_CHECKING, Any

import click

from toolmask.cli.options import encoder_dir_option, option
from toolmask.core.errors import SetupError, missing_extra
from toolmask.policy import Policy

if TYPE_CHECKING:
    from starlette.applications import Starlette

_URL = re.compile(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?([/?][!-~]*)?", re.ASCII)


def _comma_separated(context: click.Context, parameter: click.Parameter, value: str) -> list[str]:
    return (value or "").replace(",", " ").split()


def _upstream(context: click.Context, parameter: click.Parameter, value: str) -> str:
    if value != "bedrock" and not _URL.fullmatch(value):
        raise SetupError("--upstream must be 'bedrock' or a URL such as http://127.0.0.1:8080/v1")
    return value


@click.command()
@option("--host", default="127.0.0.1", help="Any address but loopback needs --keys.")
@option("--port", type=click.IntRange(0, 65535), default=8000, help="0 picks a free one.")
@option(
    "--upstream",
    default="bedrock",
    metavar="bedrock|URL",
    callback=_upstream,
    help="Bedrock, or the base URL of an OpenAI-compatible server.",
)
@option(
    "--policy",
    type=click.Choice([policy.value for policy in Policy]),
    default=Policy.OBSERVE.value,
    help="observe sends every tool and logs what masking would do; every-step masks.",
)
@option("--models", callback=_comma_separated, help="Allowed models, as patterns with commas.")
@option("--keys", callback=_comma_separated, help="Keys that callers must send, with commas.")
@option("--upstream-key", help="The key for an upstream URL.")
@option("--table", help="A DynamoDB table for the steps, in place of memory.")
@option("--session-ttl", type=click.IntRange(min=1), default=86_400, help="Seconds a step is kept.")
@encoder_dir_option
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


def app_from_environment() -> "Starlette":
    """The app that `toolmask serve` would run with no flags, for a host that listens itself."""
    return _app(serve.make_context("serve", []).params)


def _app(options: dict[str, Any]) -> "Starlette":
    try:
        import uvicorn  # noqa: F401 (part of the extra)

        from toolmask.server.settings import Settings, build_app
    except ModuleNotFoundError as error:
        raise missing_extra("serve", error) from error
    return build_app(Settings(**options))
