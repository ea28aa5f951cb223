"""The options that shape a policy, which `eval` and `serve` share."""

from collections.abc import Collection

import click

from toolmask.cli.options import F, comma_separated, option, read_json, with_options
from toolmask.core.errors import SetupError
from toolmask.core.shapes import parse_json
from toolmask.models.profiles import ModelProfiles
from toolmask.policy.hints import Demonstrations
from toolmask.policy.rules import Encoding, Rules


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


def prompt_options(command: F) -> F:
    """Those that matter only where a model is called."""
    return with_options(
        command,
        option(
            "--edge/--no-edge",
            help="For a small local model: a tight list, best first, within 8,192 tokens.",
        ),
        option(
            "--min-probability",
            type=click.FloatRange(0, 1),
            default=Rules().min_probability,
            help="With --edge: how likely a tool must be, by a trained artifact, to be shown.",
        ),
        option(
            "--demonstrations", metavar="LOG", help="Logs that the demonstrations encoding quotes."
        ),
    )


def demonstrations_for(encodings: Collection[Encoding], log: str | None) -> Demonstrations:
    if Encoding.DEMONSTRATIONS not in encodings:
        return Demonstrations()
    if not log:
        raise SetupError(
            "the demonstrations encoding needs --demonstrations LOG: an artifact holds no text"
        )
    from toolmask.cli.logs import read

    return Demonstrations(logged.conversation for logged in read([log]).conversations)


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
