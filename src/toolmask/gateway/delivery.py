"""How the answer to a model call reaches the client, and how a whole one does."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.messages import Call, Stop
from toolmask.gateway.finder import Guard
from toolmask.protocols.renaming import qualified
from toolmask.upstreams.upstream import Answering


@dataclass(frozen=True, slots=True)
class Answer:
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
        """Before each model call. Forgets whatever the client does not have of the last one."""

    async def receive(self, answering: Answering) -> Answer: ...

    async def finish(self, usage: Json, left_out: Sequence[Call]) -> None:
        """The latest attempt stands, with the usage of all."""


class WholeDelivery:
    has_spoken = False

    def __init__(self) -> None:
        self.reply: Json = {}
        self.content: bytes | None = None
        """The reply as the service sent it, if that is what the client gets."""
        self.text = ""

    def begin(self, guard: Guard) -> None:
        self.text = ""

    async def receive(self, answering: Answering) -> Answer:
        self._protocol = protocol = answering.bridge.call.protocol
        self.reply, self.content = await answering.whole()
        usage = protocol.usage_of(self.reply)
        try:
            said = protocol.decode_reply(self.reply)
        except (AttributeError, LookupError, RequestError, TypeError, ValueError):
            return Answer(usage=usage)  # The reply is paid for, and the client may understand it.
        self.text = said.text
        calls = [replace(call, name=qualified(call.namespace, call.name)) for call in said.calls]
        return Answer(calls, said.stop, usage)

    async def finish(self, usage: Json, left_out: Sequence[Call]) -> None:
        if usage != self._protocol.usage_of(self.reply):
            self.reply, self.content = self._protocol.with_usage(self.reply, usage), None
