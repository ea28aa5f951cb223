"""What the commands share. Every option is also a TOOLMASK_* variable."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import signature
from typing import IO, TYPE_CHECKING, Any, TypeVar

import click

from toolmask.core.errors import missing_extra
from toolmask.core.shapes import parse_json

if TYPE_CHECKING:
    from toolmask.operations.stack import Stack

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def option(flag: str, *names: str, **settings: Any) -> Callable[[F], F]:
    variable = "TOOLMASK_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(
        flag, *names, envvar=variable, show_envvar=True, show_default=True, **settings
    )


def with_options(command: F, *options: Callable[[F], F]) -> F:
    """As if they stood above the command, in this order."""
    for decorate in reversed(options):
        command = decorate(command)
    return command


def comma_separated(context: click.Context, parameter: click.Parameter, value: str) -> list[str]:
    return (value or "").replace(",", " ").split()


@contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the import of a module that needs this extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(extra, error) from error


def option_fields(kind: type[T], options: dict[str, Any]) -> T:
    """A dataclass filled from the options that have its fields' names."""
    return kind(**{name: options[name] for name in signature(kind).parameters if name in options})


def read_json(file: IO[bytes]) -> Any:
    return parse_json(file.read(), getattr(file, "name", "standard input"))


def stage_option(command: F) -> F:
    return option("--stage", default="prod", help="The deployment, as in `-c stage=`.")(command)


def find_stack(stage: str) -> "Stack":
    with needing("serve"):
        from toolmask.operations.stack import Stack
    return Stack.find(stage)
