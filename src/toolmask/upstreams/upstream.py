"""A model service: one or more routes, each a protocol over a transport."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

import httpx2

from toolmask.carriers.base import Carrier
from toolmask.core.errors import Fault, Verbatim, reading_reply
from toolmask.core.json_data import Json
from toolmask.core.messages import Frame
from toolmask.protocols.base import Protocol
from toolmask.protocols.bridge import Bridge, ModelCall
from toolmask.protocols.errors import error_within, refusal
from toolmask.protocols.reply_bridge import ReplyBridge
from toolmask.transports.framing import Framing
from toolmask.transports.http import Outgoing, Transport, aws_code, passed_headers


@dataclass(frozen=True, slots=True)
class Route:
    protocol: Protocol
    transport: Transport
    framing: Framing
    whole: str
    streamed: str
    counting: str | None = None
    """This and the two above name operations of the transport."""
    takes_arns: bool = True
    is_partial: bool = False
    """It serves only some models and regions, so whatever it refuses is tried on the first."""


class UpstreamResponse:
    """A call that the service has accepted. Its answer comes in the client's protocol."""

    def __init__(self, response: httpx2.Response, route: Route, bridge: Bridge) -> None:
        self._response, self.route, self.bridge = response, route, bridge
        self.headers, self.replies = passed_headers(response), ReplyBridge(bridge)

    async def whole(self) -> tuple[Json, bytes | None]:
        """Reads the whole reply, with its bytes if they are the service's own."""
        answer = await verbatim(self._response, self.route.protocol)
        with reading_reply(answer):
            return self.replies.reply(answer.content)

    async def frames(self) -> AsyncGenerator[Frame]:
        media_type = self._response.headers.get("content-type", "")
        if not self.bridge.streams or "json" in media_type or "html" in media_type:
            answer = await verbatim(self._response, self.route.protocol)
            with reading_reply(answer):
                last = self.replies.reply_as_frames(answer.content)
        else:
            async with aclosing(self.route.framing.read(self._response)) as frames:
                async for frame in frames:
                    if error := error_within(frame, self.route.protocol.name, self.headers):
                        raise error
                    with reading_reply():
                        translated = self.replies.frames(frame)
                    for each in translated:
                        yield each
            with reading_reply():
                last = self.replies.last_frames()
        for each in last:
            yield each


class Upstream:
    """Each method raises InputError or RequestError."""

    routes: Sequence[Route]
    """A client whose own protocol is not among them is translated to the first."""

    def route(self, call: ModelCall) -> Route:
        own = self.own_route(call.protocol)
        return own if own and Fault.NO_ROUTE not in call.avoided else self.routes[0]

    def routes_of(self, model: str) -> Sequence[Route]:
        return self.routes

    def own_route(self, protocol: Protocol) -> Route | None:
        return next((r for r in self.routes if r.protocol.family == protocol.family), None)

    def carrying(self, model: str, carrier: Carrier) -> Route | None:
        routes = self.routes_of(model)
        return next((r for r in routes if r.protocol.family in carrier.protocols), None)

    async def has_native_carriers(self, credentials: Mapping[str, str]) -> bool:
        """Tells whether the model's maker may be behind it, and so the maker's own carriers."""
        return True

    def model_id(self, model: str) -> str:
        """This service's id for a model that a client names as another service does."""
        return model

    @asynccontextmanager
    async def open(self, bridge: Bridge, route: Route) -> AsyncIterator[UpstreamResponse]:
        """Leaving it ends the call."""
        call = bridge.call
        operation = route.streamed if bridge.streams else route.whole
        model = call.alias or call.model
        request = Outgoing(operation, model, bridge.content, bridge.headers, call.credentials)
        async with route.transport.open(request) as response:
            await check(response, route.protocol)
            yield UpstreamResponse(response, route, bridge)

    async def fetch(self, route: Route, request: Outgoing) -> Json:
        """Calls one of the service's other operations."""
        async with route.transport.open(request) as response:
            await check(response, route.protocol)
            content = await response.aread()
        with reading_reply():
            return {**json.loads(content)}

    async def models(self, credentials: Mapping[str, str]) -> list[Json]:
        """Lists the service's models, each with an `id`."""
        return []

    async def named_by(self, model: str) -> str | None:
        """Gives the model behind an id that names none, if the service will say."""
        return None

    async def cuts_at(self, model: str, credentials: Mapping[str, str]) -> int | None:
        """Gives the tokens past which the service would drop messages silently, if known."""
        return None


async def check(response: httpx2.Response, protocol: Protocol) -> None:
    if not response.is_success:
        raise refusal(
            await verbatim(response, protocol), passed_headers(response), aws_code(response)
        )


async def verbatim(response: httpx2.Response, protocol: Protocol) -> Verbatim:
    media_type = response.headers.get("content-type", "application/json")
    return Verbatim(protocol.name, response.status_code, await response.aread(), media_type)
