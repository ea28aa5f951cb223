"""How the answer to a model call reaches the client, and how a whole one does."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct, field

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.messages import Call, Stop
from toolmask.core.values import replace
from toolmask.gateway.finder import Guard
from toolmask.protocols.appending import SEPARATOR
from toolmask.protocols.renaming import qualified
from toolmask.upstreams.upstream import Answering


class Answer(Struct, frozen=True):
    calls: Sequence[Call] = ()
    stop: Stop = "end"
    usage: Json = field(default_factory=dict)
    """In the client's protocol."""
    is_final: bool = False
    """Whether the client already has one of its calls, so that no other answer can replace it."""


class Delivery(Protocol):
    @property
    def has_spoken(self) -> bool:
        """Whether the client has any part of the latest attempt."""

    @property
    def text(self) -> str:
        """What the client has of the model's text, or will have once the latest attempt stands."""

    def begin(self, guard: Guard) -> None:
        """Before each model call. Unless it appends, what is unsent of earlier ones is void."""

    @property
    def ids(self) -> tuple[str, str]:
        """The answer's id as the client knows it, and that of the latest attempt."""

    async def receive(self, answering: Answering) -> Answer: ...

    async def keep(self, left_out: Sequence[Call]) -> None:
        """The latest attempt is a round of the answer, and the next will go on from it."""

    async def finish(self, usage: Json, left_out: Sequence[Call]) -> None:
        """The latest attempt stands, with the usage of all."""


class WholeDelivery:
    has_spoken = False

    def __init__(self) -> None:
        self.reply: Json = {}
        self.content: bytes | None = None
        """The reply as the service sent it, if that is what the client gets."""
        self._rounds: list[Json] = []
        self._texts = [""]
        self._left_out: set[str] = set()

    @property
    def text(self) -> str:
        between = SEPARATOR if self._call.protocol.has_one_text else "\n"
        return between.join(filter(None, self._texts))

    @property
    def ids(self) -> tuple[str, str]:
        return (answer_id := str(self.reply.get("id", ""))), answer_id

    def begin(self, guard: Guard) -> None:
        self._hides_text = guard.holds_text
        self._rounds = self._rounds if guard.appends else []
        self._texts = [*self._texts[: len(self._rounds)], ""]

    async def receive(self, answering: Answering) -> Answer:
        self._call = answering.bridge.call
        self.reply, self.content = await answering.whole()
        usage = self._call.protocol.usage_of(self.reply)
        try:
            said = self._call.protocol.decode_reply(self.reply)
        except (AttributeError, LookupError, RequestError, TypeError, ValueError):
            return Answer(usage=usage)  # The reply is paid for, and the client may understand it.
        self._texts[-1] = said.text
        calls = [replace(call, name=qualified(call.namespace, call.name)) for call in said.calls]
        return Answer(calls, said.stop, usage)

    async def keep(self, left_out: Sequence[Call]) -> None:
        self._rounds.append(
            self._call.protocol.without_text(self.reply) if self._hides_text else self.reply
        )
        self._texts[-1] = "" if self._hides_text else self._texts[-1]
        self._left_out |= {call.id for call in left_out}

    async def finish(self, usage: Json, left_out: Sequence[Call]) -> None:
        call, reply = self._call, self.reply
        if self._rounds or left_out:
            hidden = self._left_out | {each.id for each in left_out}
            reply = call.protocol.joined([*self._rounds, reply], hidden, call.model, call.body)
        if usage != call.protocol.usage_of(reply):
            reply = call.protocol.with_usage(reply, usage)
        self.reply, self.content = reply, self.content if reply is self.reply else None
