"""The keys by which a request finds the step before it. Clients send no session id.

Stored steps are found by these, so they must stay the same from release to release.
"""

import hashlib
import hmac
from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec import Struct, field

from toolmask.core.conversation import Conversation
from toolmask.core.json_data import compact_json
from toolmask.protocols.signatures import ID_MARK
from toolmask.protocols.transcript import Transcript, as_text

_ANSWER_CHARS = 200


def digest(caller_key: str, *parts: object) -> str:
    """Keyed by the caller's secret: callers stay apart, and a table's reader cannot guess."""
    return hmac.digest(caller_key.encode(), compact_json(parts).encode(), "sha256").hex()


class Key(Struct, frozen=True):
    """Both come from the conversation, and neither from the other."""

    id: str = ""
    secret: bytes = b""

    __repr__ = object.__repr__  # It holds secrets.

    @classmethod
    def of(cls, caller_key: str, *parts: object) -> "Key":
        return cls(
            digest(caller_key, "id", *parts), bytes.fromhex(digest(caller_key, "secret", *parts))
        )


class Lineage(Struct, frozen=True):
    """System prompts, tools, reasoning and cache points are left out, so that they may change."""

    caller_key: str = ""
    own: Key = field(default_factory=Key)
    previous: Key | None = None
    answers: tuple[str, ...] = ()
    """The identity of each."""
    last_calls: str = ""
    """That of the last answer with calls."""

    __repr__ = object.__repr__  # It holds secrets.

    @classmethod
    def of(cls, caller_key: str, conversation: Conversation) -> "Lineage":
        running, before, answers, last_calls = hashlib.sha256(), None, [], ""
        spoken = (message for message in conversation.messages if message.role != "system")
        for is_answer, run in groupby(spoken, lambda message: message.role == "assistant"):
            messages = [*run]
            if is_answer:
                ids = [call_id for message in messages for call_id in message.ids]
                answers.append(identity(ids, "".join(message.text for message in messages)))
                before, last_calls = running.hexdigest(), answers[-1] if ids else last_calls
            for message in messages:
                running.update(
                    f"\0{message.role} {message.calls} {_own_ids(message.ids)}\0".encode(
                        errors="replace"
                    )
                )
                running.update(message.text.encode(errors="replace"))
        previous = Key.of(caller_key, before) if before else None
        return cls(
            caller_key,
            Key.of(caller_key, running.hexdigest()),
            previous,
            tuple(answers),
            last_calls,
        )

    def by_answer(self, answer: str, has_calls: bool = False) -> Key | None:
        """For a history whose start was edited or compacted. Call ids make it unique."""
        calls = answer if has_calls else self.last_calls
        return Key.of(self.caller_key, "answer", calls, answer) if calls else None

    def by_id(self, answer_id: str) -> Key:
        """For a history that the service keeps."""
        return Key.of(self.caller_key, "response", answer_id)


def identity(call_ids: Sequence[str], text: str) -> str:
    """Of an answer, by what every client sends back. As a number it is its step's position."""
    known = _own_ids(call_ids) or "".join(text[-10 * _ANSWER_CHARS :].split())[-_ANSWER_CHARS:]
    return hashlib.sha256(compact_json(known).encode()).hexdigest()[:12]


def _own_ids(call_ids: Iterable[str]) -> list[str]:
    return [call_id.partition(ID_MARK)[0] for call_id in call_ids]


def key_of_format_2(caller_key: str, model: str, tools: str, transcript: Transcript) -> str:
    """Where a release that wrote that format stored the step before this request."""
    opening = compact_json([model, tools]) + as_text((*transcript.system, *transcript.before))
    return hmac.digest(caller_key.encode(), opening.encode(), "sha256").hex()
