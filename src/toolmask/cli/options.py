"""What the commands share. Every option is also a TOOLMASK_* variable."""

from collections.abc import Callable
from dataclasses import MISSING
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from toolmask.core.errors import ToolmaskError, needing
from toolmask.core.shapes import parse_json
from toolmask.settings import SETTINGS, variable

if TYPE_CHECKING:
    from toolmask.operations.stack import Stack

F = TypeVar("F", bound=Callable[..., Any])

MODEL_SETTINGS = ("encoder", "encoder_dir", "recommender", "upstream", "upstream_key")
SELECTOR_SETTINGS = ("artifact", *MODEL_SETTINGS)


def option(flag: str, *names: str, **settings: Any) -> Callable[[F], F]:
    name = flag.partition("/")[0].removeprefix("--").replace("-", "_")
    return click.option(
        flag, *names, envvar=variable(name), show_envvar=True, show_default=True, **settings
    )


def setting_options(*names: str) -> Callable[[F], F]:
    """Gives the options for these fields of `Settings`."""
    return lambda command: with_options(command, *map(setting_option, names))


def setting_option(name: str, explanation: str = "") -> Callable[[F], F]:
    setting, flag = SETTINGS[name], name.replace("_", "-")
    about = setting.metadata

    def parse(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
        try:
            return None if text is None else about["parse"](text)
        except ToolmaskError:
            raise
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    shown = {"help": explanation or about["help"]}
    if not about["metavar"]:
        return option(f"--{flag}/--no-{flag}", default=setting.default, **shown)
    default = None if setting.default in (None, MISSING) else str(setting.default)
    return option(f"--{flag}", default=default, metavar=about["metavar"], callback=parse, **shown)


def with_options(command: F, *options: Callable[[F], F]) -> F:
    """Adds options as if they stood above the command, in this order."""
    for decorate in reversed(options):
        command = decorate(command)
    return command


def read_json(file: IO[bytes]) -> Any:
    return parse_json(file.read(), getattr(file, "name", "standard input"))


def stage_option(command: F) -> F:
    return option("--stage", default="prod", help="The deployment, as in `-c stage=`.")(command)


def find_stack(stage: str) -> "Stack":
    with needing("serve"):
        from toolmask.operations.stack import Stack
    return Stack.find(stage)
