"""How the answer to a model call reaches the client, and how a whole one does."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Protocol

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.messages import Call, Reasoning, Stop
from toolmask.core.session import HeldAnswer
from toolmask.gateway.guard import CallGuard
from toolmask.protocols.aliases import qualified
from toolmask.protocols.joiner import SEPARATOR, RoundReply
from toolmask.protocols.signatures import service_signatures
from toolmask.upstreams.upstream import UpstreamResponse

Checkpoint = Callable[[HeldAnswer, tuple[str, str]], Awaitable[None]]
"""Stores the answer so far, with its ids, for a client that may stop the stream there."""


@dataclass(frozen=True, slots=True)
class Answer:
    calls: Sequence[Call] = ()
    stop: Stop = "end"
    usage: Json = field(default_factory=dict)
    """It is in the client's protocol."""
    is_final: bool = False
    """Whether the client already has one of its calls, so that no other answer can replace it."""

    @property
    def is_cut(self) -> bool:
        """Tells whether the service stopped it. The client must hear, and no call may follow."""
        return self.stop in ("length", "context", "filtered")


class Delivery(Protocol):
    @property
    def has_spoken(self) -> bool:
        """Tells whether the client has any part of the latest attempt."""

    @property
    def has_status(self) -> bool:
        """Tells whether anything has gone out, so that an error can no longer be a status."""

    @property
    def text(self) -> str:
        """Gives the text that the client has, or will have once the latest attempt stands."""

    def held(self, calls: Sequence[Call]) -> HeldAnswer:
        """Gives the answer that the client will have if the latest attempt stands."""

    def begin(self, guard: CallGuard) -> None:
        """Starts a model call. What is unsent of earlier ones is void, but after a search."""

    @property
    def ids(self) -> tuple[str, str]:
        """Gives the answer's id as the client knows it, and that of the latest attempt."""

    async def receive(self, answering: UpstreamResponse, checkpoint: Checkpoint) -> Answer:
        """`checkpoint` is awaited before a stream gives out what a client may go on from."""

    def rewrite(self, calls: Mapping[int, Call]) -> Sequence[Call]:
        """Puts these calls in those places of the latest attempt's, and gives all of them."""

    async def keep(self, left_out: Sequence[Call]) -> None:
        """Keeps the latest attempt as a round of the answer, from which the next goes on."""

    async def finish(self, usage: Json, left_out: Sequence[Call]) -> None:
        """Lets the latest attempt stand, and gives the client this usage."""


class WholeDelivery:
    has_spoken = has_status = False

    def __init__(self) -> None:
        self.reply: Json = {}
        self.content: bytes | None = None
        """The reply as the service sent it, if that is what the client gets."""
        self._rounds: list[RoundReply] = []
        self._texts = [""]
        self._signatures: list[tuple[str, ...]] = []
        """Each round has its own signatures."""
        self._calls: list[Call] = []

    @property
    def text(self) -> str:
        between = SEPARATOR if self._call.protocol.has_one_text else "\n"
        return between.join(filter(None, self._texts))

    @property
    def ids(self) -> tuple[str, str]:
        return (answer_id := str(self.reply.get("id", ""))), answer_id

    def held(self, calls: Sequence[Call]) -> HeldAnswer:
        # Such a client gets reasoning only in the id of a call.
        is_given = bool(calls) or not self._call.protocol.has_one_text
        signatures = tuple(chain(*self._signatures)) if is_given else ()
        return HeldAnswer(self.text, tuple(calls), signatures)

    def begin(self, guard: CallGuard) -> None:
        self._hides_text = guard.holds_text
        self._rounds = self._rounds if guard.follows_search else []
        self._texts = [*self._texts[: len(self._rounds)], ""]
        self._signatures, self._calls = self._signatures[: len(self._rounds)], []

    async def receive(self, answering: UpstreamResponse, checkpoint: Checkpoint) -> Answer:
        self._call = answering.bridge.call
        self.reply, self.content = await answering.whole()
        usage = self._call.protocol.joiner.usage_of(self.reply)
        try:
            said = self._call.protocol.codec.decode_reply(self.reply)
        except (AttributeError, LookupError, RequestError, TypeError, ValueError):
            return Answer(usage=usage)  # The reply is paid for, and the client may understand it.
        self._texts[-1] = said.text
        self._signatures.append(
            service_signatures(p for p in said.parts if isinstance(p, Reasoning))
        )
        self._calls = [replace(c, name=qualified(c.namespace, c.name)) for c in said.calls]
        return Answer(self._calls, said.stop, usage)

    def rewrite(self, calls: Mapping[int, Call]) -> Sequence[Call]:
        places, form = count(), self._call.protocol.calls
        self.reply = form.changed(self.reply, lambda call: calls.get(next(places), call))
        self.content = None
        for place, call in calls.items():
            self._calls[place] = replace(call, name=qualified(call.namespace, call.name))
        return self._calls

    async def keep(self, left_out: Sequence[Call]) -> None:
        reply = (
            self._call.protocol.joiner.without_text(self.reply) if self._hides_text else self.reply
        )
        self._rounds.append((reply, self._places(left_out)))
        self._texts[-1] = "" if self._hides_text else self._texts[-1]

    def _places(self, left_out: Sequence[Call]) -> list[int]:
        return [place for place, call in enumerate(self._calls) if call in left_out]

    async def finish(self, usage: Json, left_out: Sequence[Call]) -> None:
        call, reply = self._call, self.reply
        if self._rounds or left_out:
            replies = [*self._rounds, (reply, self._places(left_out))]
            reply = call.protocol.joiner.joined(replies)
        if usage != call.protocol.joiner.usage_of(reply):
            reply = call.protocol.joiner.with_usage(reply, usage)
        self.reply, self.content = reply, self.content if reply is self.reply else None
