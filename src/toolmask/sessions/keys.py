"""The keys of a conversation's answers. They come from its content, never from a credential.

Stored sessions are found by these, so they must stay the same from release to release.
"""

import hashlib
import hmac
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from toolmask.core.json_data import Json, compact_json
from toolmask.core.session import HeldAnswer
from toolmask.core.shapes import json_object
from toolmask.protocols.base import Protocol
from toolmask.protocols.signatures import own_id
from toolmask.protocols.transcript import Transcript, as_read, template

_ANSWER_CHARS, _MOST_RUNS = 200, 32
_SHORTEST_SECRET, _FEWEST_CHANGES = 20, 6
# A change between small letters, capitals and digits. Counters, times and words have few.
_CHANGE = re.compile(r"[a-z](?=[A-Z0-9])|[A-Z](?=[a-z0-9])|[0-9](?=[a-zA-Z])")


@dataclass(frozen=True, slots=True)
class Key:
    """Names an entry of the store, and opens it. Its id tells nothing of its secret."""

    secret: bytes
    position: int = 1
    """Under one signature or call id, it tells one prompt from another."""

    __repr__ = object.__repr__  # It holds secrets.

    @classmethod
    def of(cls, *parts: object) -> "Key":
        return cls(hashlib.sha256(compact_json(parts).encode()).digest())

    @property
    def id(self) -> str:
        return f"session#{self.derived('id').hex()}"

    def derived(self, purpose: str) -> bytes:
        return hmac.digest(self.secret, purpose.encode(), "sha256")


@dataclass(frozen=True, slots=True)
class History:
    """The answers in a request, and the prompt that led to each."""

    protocol: Protocol
    answers: Sequence[Sequence[Json]]
    """The messages of each."""
    prompts: Sequence[str]
    """A hash of all that the model saw before each, and before the answer that is yet to come."""
    head: str = ""
    """A hash of the tools and the system prompt."""
    runs: Sequence[tuple[bool, Sequence[Json]]] = ()
    continues: str = ""
    """The id of the answer that it goes on from, if the service keeps the history."""
    is_mid_answer: bool = False
    """Whether the model is to go on with the last answer."""
    opens_with_answer: bool = False
    """Whether nothing may be put before the first answer."""

    __repr__ = object.__repr__  # It holds secrets.

    @classmethod
    def of(
        cls, protocol: Protocol, body: Json, transcript: Transcript, tools: str, continues: str
    ) -> "History":
        """`tools` is a hash of the definitions."""
        seen = hashlib.sha256(compact_json([tools, continues, template(body)]).encode())
        seen.update(as_read(transcript.system))
        head, runs, answers, prompts, is_answer = seen.hexdigest(), transcript.runs, [], [], False
        for is_answer, messages in runs:
            if is_answer:
                answers.append(messages)
                prompts.append(seen.hexdigest())
            seen.update(as_read(messages))
        prompts.append(seen.hexdigest())
        return cls(
            protocol,
            answers,
            prompts,
            head,
            runs,
            continues,
            is_answer,
            transcript.opens_with_answer,
        )

    def answer(self, number: int) -> HeldAnswer:
        return self.protocol.held_answer(self.answers[number])

    @property
    def next_number(self) -> int:
        """Gives the place of the answer that this request asks for."""
        return len(self.answers) - self.is_mid_answer

    def completed(self, rest: HeldAnswer) -> HeldAnswer:
        """Joins the rest of an answer to the start that the request already holds."""
        return self.answer(-1).followed_by(rest) if self.is_mid_answer else rest


def exact_key(prompt: str, answer: HeldAnswer) -> Key | None:
    """Makes a key of all that the model saw and answered. An empty answer could be guessed."""
    calls = [(own_id(call.id), call.name, _canonical(call.arguments)) for call in answer.calls]
    text, signature = "".join(answer.text.split()), answer.signatures[-1:]
    return Key.of("answer", prompt, text, calls, signature) if text or calls or signature else None


def secret_keys(prompt: str, answer: HeldAnswer) -> Iterator[Key]:
    """Makes keys of what is random in an answer. They hold whatever is edited around it."""
    for secret in (*_random_ids(answer)[:1], *answer.signatures[-1:], answer.reissued):
        if is_random(secret):
            key = Key.of("secret", secret)
            yield Key(key.secret, 1 + int.from_bytes(key.derived(prompt)[:6]))


def prompt_key(history: History) -> Key | None:
    """Makes a key of the last secret and all after it, to outlast a summary of the rest.

    A prompt with no secret gets none, as it could be guessed.
    """
    since = hashlib.sha256(history.head.encode())
    for is_answer, messages in reversed(history.runs[-_MOST_RUNS:]):
        held = history.protocol.held_answer(messages) if is_answer else HeldAnswer()
        if key := next(secret_keys("", held), None):
            return Key.of("prompt", key.secret.hex(), since.hexdigest())
        since.update(as_read(messages))
    return None


def response_key(answer_id: str) -> Key:
    """Makes the key of a history that the service keeps."""
    return Key.of("response", answer_id)


def keyed_hash(caller_key: str, *parts: object) -> str:
    """Makes a thin client's key. It sends too little of its conversation for another kind."""
    return hmac.digest(caller_key.encode(), compact_json(parts).encode(), "sha256").hex()


def is_random(text: str) -> bool:
    """Tells whether it is too long and too irregular to be guessed, as `call_0` is not."""
    return len(text) >= _SHORTEST_SECRET and len(_CHANGE.findall(text[:200])) >= _FEWEST_CHANGES


def marks(answer: HeldAnswer) -> tuple[str, ...]:
    """Short hashes of what is random in an answer, by which to know it in an edited history."""
    secrets = filter(is_random, (*_random_ids(answer), *answer.signatures, answer.reissued))
    return tuple(Key.of("mark", secret).secret[:6].hex() for secret in secrets)


def likeness(call_ids: Sequence[str], text: str) -> str:
    """Gives a short hash of what every client sends back of an answer. Others may have the same."""
    known = [*map(own_id, call_ids)] or "".join(text[-10 * _ANSWER_CHARS :].split())[
        -_ANSWER_CHARS:
    ]
    return hashlib.sha256(compact_json(known).encode()).hexdigest()[:12]


def _random_ids(answer: HeldAnswer) -> list[str]:
    # Some servers make an id of the tool's name and a counter.
    return [*filter(is_random, (own_id(call.id).replace(call.name, "") for call in answer.calls))]


def _canonical(arguments: str) -> str:
    values = json_object(arguments)
    return arguments if values is None else json.dumps(values, sort_keys=True)
