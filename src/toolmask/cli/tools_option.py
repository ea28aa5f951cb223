"""The `--tools` option: files and folders of definitions, as one catalog."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from toolmask.cli.options import F, option, read_json
from toolmask.core.errors import InputError
from toolmask.protocols.tools import Server, joined, quick_name, servers


@dataclass(frozen=True, slots=True)
class GivenTools:
    definitions: list[Any] | None
    """It is None if the option was not given."""
    files: list[Path]
    servers: dict[str, str]
    """This is each tool's server, where several were given."""


def tools_option(explanation: str, required: bool = False) -> Callable[[F], F]:
    return option(
        "--tools",
        type=click.Path(allow_dash=True, path_type=Path),
        multiple=True,
        required=required,
        callback=_read,
        help=f"{explanation} A file or a folder; give it again for more.",
    )


def _read(context: click.Context, parameter: click.Parameter, paths: Sequence[Path]) -> GivenTools:
    files = [file for path in paths for file in _files(path)]
    listings: list[Server] = []
    for file in files:
        content = read_json(click.File("rb").convert(file, parameter, context))
        try:
            listings += servers(content, file.stem)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
    owners = {quick_name(tool) or "": server for server, own in listings for tool in own}
    return GivenTools(joined(listings) if files else None, files, owners if listings[1:] else {})


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    found = [f for f in path.iterdir() if f.suffix.lower() == ".json" and f.name[0] != "."]
    if not found:
        raise InputError(f"no .json files in {path}")
    yield from sorted(found)
