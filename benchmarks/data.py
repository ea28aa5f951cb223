"""The public data sets, and the repository's own example, as steps."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from toolmask.core.conversation import Conversation, Message
from toolmask.core.json_data import Json
from toolmask.formats.messages import read_conversation

EXAMPLES = Path(__file__).parent.parent / "examples"


@dataclass(frozen=True)
class DataSet:
    tools: list[Json]
    conversations: list[Conversation]


def load(folder: Path, split: str) -> DataSet:
    return _data_set(folder, gzip.decompress((folder / f"{split}.jsonl.gz").read_bytes()))


def load_example() -> DataSet:
    return _data_set(EXAMPLES, (EXAMPLES / "conversations.jsonl").read_bytes())


def _data_set(folder: Path, lines: bytes) -> DataSet:
    return DataSet(
        json.loads((folder / "tools.json").read_bytes()),
        [read_conversation(json.loads(line)["messages"]) for line in lines.splitlines()],
    )


def steps(conversation: Conversation) -> Iterator[tuple[Conversation, str]]:
    """Each call, with all that the gateway would have seen before it."""
    messages: tuple[Message, ...] = conversation.messages
    for position, message in enumerate(messages):
        for name in message.calls:
            yield Conversation(messages[:position]), name
