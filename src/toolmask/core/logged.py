"""A conversation read from a log."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.json_data import compact_json

CAPTURE_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Logged:
    conversation: Conversation
    source: str
    """Its file and line."""
    tools: list[Any] | None = None
    """The definitions that were offered, if the log has them."""
    start: int = 0
    """The messages before this one are counted in another conversation, which it forked from."""
    masked: bool = False
    """If the gateway hid tools, the model may have made do, so this proves nothing of recall."""

    def steps(self) -> Iterator[tuple[Conversation, str]]:
        return self.conversation.steps(self.start)

    @property
    def identity(self) -> int:
        return prefix_identities(self.conversation)[-1]


def prefix_identities(conversation: Conversation) -> list[int]:
    """A hash of the first message, of the first two, and so on."""
    running, identities = hashlib.blake2b(digest_size=8), []
    for message in conversation.messages:
        # Instructions often hold the time, and so differ between the calls of one conversation.
        text = "" if message.role == "system" else message.text
        running.update(compact_json([message.role, text, message.calls]).encode())
        identities.append(int.from_bytes(running.digest()))
    return identities
