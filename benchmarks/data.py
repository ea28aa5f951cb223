"""The public data sets, and the repository's own examples."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import click

from toolmask.core.json_data import Json
from toolmask.core.logged import Logged
from toolmask.core.messages import Definition
from toolmask.logs.reader import read_logs
from toolmask.protocols.chat.view import CHAT
from toolmask.protocols.tools import joined, read_tools, servers

ROOT = Path(__file__).parent.parent
SETS = ("ultratool", "sgd", "bfcl-multi-turn", "tau-airline")
_ACTED_PLANS, _RESULT = 60, "The record was found, and is in order. " * 40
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
    """Model-labelled, from the catalog alone. The shipped weights were fitted on them."""
    files = sorted(folder.glob("*.json"))
    tools = joined([s for file in files for s in servers(json.loads(file.read_bytes()), file.stem)])
    lines = (line.rpartition("=>") for line in (folder / "plans.txt").read_text().splitlines())
    return DataSet(
        tools, [Logged.imagined(text.strip(), calls.split()) for text, _, calls in lines]
    )


def acted_plans(folder: Path) -> tuple[list[Json], list[list[Json]]]:
    """Gives a catalog and its plans as conversations in OpenAI's form, with made-up results."""
    plans = load_plans(folder)
    tools = [
        CHAT.definition(Definition(t.name, t.description, t.schema))
        for t in read_tools(plans.tools)
    ]
    logs = []
    for plan in random.Random(0).sample(plans.logs, _ACTED_PLANS):
        messages: list[Json] = [{"role": "user", "content": plan.conversation.request}]
        for name in plan.conversation.calls:
            messages += [
                {
                    "role": "assistant",
                    "tool_calls": [{"function": {"name": name, "arguments": ""}}],
                },
                {"role": "tool", "content": _RESULT},
            ]
        logs.append([*messages, {"role": "assistant", "content": "Done."}])
    return tools, logs


def _data_set(log: Path) -> DataSet:
    def fail(problem: str) -> NoReturn:
        raise click.ClickException(problem)

    tools = json.loads((log.parent / "tools.json").read_bytes())
    return DataSet(tools, read_logs([str(log)], fail).conversations)
