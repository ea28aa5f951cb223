"""`toolmask costs`."""

from datetime import UTC, datetime

import click

from toolmask.cli.options import stage_option
from toolmask.core.errors import needing
from toolmask.core.stack_names import stack_name


@click.command()
@stage_option
def costs(stage: str) -> None:
    """Print yesterday's and the month's costs from Cost Explorer, which charges a cent for it."""
    with needing("serve"):
        from toolmask.operations.costs import cost_report
    click.echo(cost_report(stack_name(stage), datetime.now(UTC).date()).text())
