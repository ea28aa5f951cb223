"""The public data sets, and the repository's own examples."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import click

from toolmask.core.json_data import Json
from toolmask.core.logged import Logged
from toolmask.logs.reader import read_logs
from toolmask.protocols.tools import joined, servers

ROOT = Path(__file__).parent.parent
SETS = ("ultratool", "sgd", "bfcl-multi-turn", "tau-airline")
data_argument = click.argument(
    "data", type=click.Path(exists=True, file_okay=False, path_type=Path)
)


@dataclass(frozen=True)
class DataSet:
    tools: list[Json]
    logs: list[Logged]


def load(folder: Path, split: str) -> DataSet:
    return _data_set(folder / f"{split}.jsonl.gz")


def load_example(name: str = "conversations") -> DataSet:
    return _data_set(ROOT / f"examples/{name}.jsonl")


def load_plans(folder: Path) -> DataSet:
    """Model-labelled, from the catalog alone. They are only ever trained on."""
    files = sorted(folder.glob("*.json"))
    tools = joined([s for file in files for s in servers(json.loads(file.read_bytes()), file.stem)])
    lines = (line.rpartition("=>") for line in (folder / "plans.txt").read_text().splitlines())
    return DataSet(
        tools, [Logged.imagined(text.strip(), calls.split()) for text, _, calls in lines]
    )


def _data_set(log: Path) -> DataSet:
    def fail(problem: str) -> NoReturn:
        raise click.ClickException(problem)

    tools = json.loads((log.parent / "tools.json").read_bytes())
    return DataSet(tools, read_logs([str(log)], fail).conversations)
