"""Options that are also TOOLMASK_* variables."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

import click

from toolmask.formats.shapes import parse_json

F = TypeVar("F", bound=Callable[..., Any])


def option(flag: str, *names: str, **settings: Any) -> Callable[[F], F]:
    variable = "TOOLMASK_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(
        flag, *names, envvar=variable, show_envvar=True, show_default=True, **settings
    )


def encoder_dir_option(command: F) -> F:
    return option(
        "--encoder-dir",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="A folder with model_quantized.onnx and tokenizer.json, in place of the download.",
    )(command)


def read_json(file: IO[bytes]) -> Any:
    return parse_json(file.read(), getattr(file, "name", "standard input"))
