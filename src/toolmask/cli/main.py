"""The `toolmask` command."""

import logging
import sys

import click

from toolmask.cli.select import select
from toolmask.cli.serve import serve
from toolmask.core.errors import ToolmaskError


@click.group(commands=[select, serve], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="toolmask")
def toolmask() -> None:
    """Show an LLM agent only the tools that its next step needs."""


def main() -> None:
    logging.basicConfig(format="%(name)s: %(message)s")
    # Its notices of each retry would bury the one line that says why a download failed.
    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)
    try:
        toolmask(prog_name="toolmask")
    except ToolmaskError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
