"""The options that shape a policy, which `eval` and `serve` share."""

from collections.abc import Callable
from typing import IO

import click

from toolmask.cli.options import F, comma_separated, option, read_json
from toolmask.formats.model_profiles import ModelProfiles
from toolmask.policy.rules import Rules


def _profiles(
    context: click.Context, parameter: click.Parameter, file: IO[bytes] | None
) -> ModelProfiles:
    return ModelProfiles(read_json(file) if file else None)


def policy_options(command: F) -> F:
    decorators: list[Callable[[F], F]] = [
        option(
            "--control",
            type=click.FloatRange(0, 1),
            default=Rules().control,
            help="The share of conversations that cheapest leaves unmasked, to measure recall.",
        ),
        option(
            "--pin", callback=comma_separated, help="Tools never to hide, as patterns with commas."
        ),
        option(
            "--max-tools", type=click.IntRange(min=1), help="The most tools that a model is shown."
        ),
        option(
            "--max-context-tokens",
            type=click.IntRange(min=1),
            help="Hide the least likely tools until the prompt is this small. Messages stay whole.",
        ),
        option(
            "--profiles",
            type=click.File("rb"),
            callback=_profiles,
            help="JSON with models' prices and quirks, laid over the shipped ones.",
        ),
    ]
    for decorate in reversed(decorators):
        command = decorate(command)
    return command
