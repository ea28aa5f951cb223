"""Finds the steps that releases up to 0.4.0 stored, under keys made from the caller's credential.

Two users of one credential could share such a key. So a step is taken up only if it was found by
something random, or if it holds nothing of a conversation but the names of the caller's own tools.
"""

import hashlib
import hmac
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from toolmask.core.conversation import Conversation
from toolmask.core.json_data import compact_json
from toolmask.core.layout import Block, Insertion, Layout, Round
from toolmask.core.session import Session
from toolmask.core.store import SessionStore, Step
from toolmask.protocols.signatures import own_id
from toolmask.protocols.transcript import Transcript, as_text
from toolmask.sessions.encryption import DAMAGED, decrypted
from toolmask.sessions.keys import is_random, keyed_hash, likeness

_ANSWERS_BACK = 3


@dataclass(frozen=True, slots=True)
class _Place:
    """Where the step of one answer would be."""

    parts: tuple[str, ...]
    position: int | None
    is_private: bool
    """Whether no other conversation could have stored a step there."""


@dataclass(frozen=True, slots=True)
class EarlierSteps:
    """Holds what those releases made a request's keys from."""

    caller_key: str
    model: str
    tools: str
    conversation: Conversation
    transcript: Transcript
    continues: str

    __repr__ = object.__repr__  # It holds secrets.

    def find(self, store: SessionStore) -> tuple[Session, int] | None:
        """Gives the latest session, and how many answers have come after its own."""
        answers = [[_Place(("response", self.continues), None, True)]]
        for back, places in enumerate(answers if self.continues else self._places()):
            for place in places:
                steps = store.steps(
                    keyed_hash(self.caller_key, "id", *place.parts), 1, place.position
                )
                if steps and (session := self._opened(steps[0], place)):
                    return session, back
        if self.continues:
            return None
        # Format 2 had no layout, and its key covers the whole prompt.
        said = (*self.transcript.system, *self.transcript.before)
        prompt = compact_json([self.model, self.tools]) + as_text(said)
        steps = store.steps(hmac.digest(self.caller_key.encode(), prompt.encode(), "sha256").hex())
        return (Session(replace(steps[-1], setting=self.tools)), 0) if steps else None

    def _places(self) -> Iterator[list[_Place]]:
        """Yields the places of each of the last few answers, the latest first."""
        running, places, last_calls = hashlib.sha256(), [], ""
        has_random_calls = is_private = False
        spoken = (message for message in self.conversation.messages if message.role != "system")
        for is_answer, run in groupby(spoken, lambda message: message.role == "assistant"):
            messages = [*run]
            if is_answer:
                calls = [pair for m in messages for pair in zip(m.ids, m.calls, strict=True)]
                answer = likeness([i for i, _ in calls], "".join(m.text for m in messages))
                if calls:
                    last_calls = answer
                    has_random_calls = any(is_random(own_id(i).replace(n, "")) for i, n in calls)
                is_private |= has_random_calls
                by_prompt = _Place((running.hexdigest(),), int(answer, 16), is_private)
                by_calls = _Place(("answer", last_calls, answer), None, True)
                places.append([by_prompt, *[by_calls] * has_random_calls])
            for message in messages:
                heading = f"\0{message.role} {message.calls} {[*map(own_id, message.ids)]}\0"
                running.update((heading + message.text).encode(errors="replace"))
        return reversed(places[-_ANSWERS_BACK:])

    def _opened(self, step: Step, place: _Place) -> Session | None:
        secret = bytes.fromhex(keyed_hash(self.caller_key, "secret", *place.parts))
        try:
            layout = _layout(decrypted(step.sealed, secret, b"\x01")) if step.sealed else None
        except DAMAGED:
            return None
        is_same_catalog = step.setting == keyed_hash(self.caller_key, self.model, self.tools)[:16]
        has_searches = layout and any(r.blocks for each in layout.past for r in each.rounds)
        if not place.is_private and (has_searches or not is_same_catalog):
            return None
        step = replace(step, sealed=b"", turn="", setting=self.tools if is_same_catalog else "")
        return Session(step, layout, step.request_id, is_bound=bool(layout))


def _layout(plain: bytes) -> Layout:
    end = 4 + int.from_bytes(plain[:4])
    index = json.loads(zlib.decompress(plain[4:end]))
    carrier, finder, front, past = json.loads(zlib.decompress(plain[end:]))
    insertions = []
    for rounds, *place in past:
        read = (
            Round(tuple(new), tuple(Block(*b) for b in blocks), False) for new, blocks in rounds
        )
        insertions.append(Insertion(tuple(read), *place))
    return Layout(carrier, finder, index, tuple(front), tuple(insertions))
