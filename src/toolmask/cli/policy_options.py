"""The options that shape a policy, which `eval` and `serve` share."""

import click

from toolmask.cli.options import F, comma_separated, option, read_json, with_options
from toolmask.formats.model_profiles import ModelProfiles
from toolmask.formats.shapes import parse_json
from toolmask.policy.rules import Rules


def _profiles(
    context: click.Context, parameter: click.Parameter, value: str | None
) -> ModelProfiles:
    if not value:
        return ModelProfiles()
    if value.startswith("{"):
        return ModelProfiles(parse_json(value, "--profiles"))
    return ModelProfiles(read_json(click.File("rb").convert(value, parameter, context)))


def profiles_option(command: F) -> F:
    explanation = "Models' prices and quirks, laid over the shipped ones."
    return option("--profiles", metavar="FILE|JSON", callback=_profiles, help=explanation)(command)


def policy_options(command: F) -> F:
    return with_options(
        command,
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
        profiles_option,
    )
