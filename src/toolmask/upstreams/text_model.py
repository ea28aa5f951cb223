"""An upstream's model, for toolmask's own questions."""

import asyncio
import threading

from toolmask.core.errors import reading_reply
from toolmask.core.messages import Reply, Request, Text, Turn
from toolmask.core.model import Usage
from toolmask.models.profiles import ModelProfiles
from toolmask.protocols.bridge import Bridge, ModelCall
from toolmask.protocols.chat.view import CHAT
from toolmask.upstreams.upstream import Upstream

_MOST_OUTPUT_TOKENS = 2048


class UpstreamTextModel:
    """Serves callers that block. The upstream must be its own: connections belong to one loop."""

    def __init__(self, upstream: Upstream, model: str, alias: str | None = None) -> None:
        self._upstream, self._model, self._alias = upstream, model, alias
        self._profile = ModelProfiles().of(model)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __call__(self, prompt: str) -> tuple[str, Usage]:
        reply = asyncio.run_coroutine_threadsafe(self._ask(prompt), self._loop).result()
        return reply.text, reply.usage

    async def _ask(self, prompt: str) -> Reply:
        request = Request((Turn("user", (Text(prompt),)),), max_tokens=_MOST_OUTPUT_TOKENS)
        body = CHAT.codec.encode_request(request, self._profile)
        call = ModelCall(CHAT, self._model, body, profile=self._profile, alias=self._alias)
        route = self._upstream.route(call)
        async with self._upstream.open(Bridge(call, route.protocol), route) as answering:
            reply, _ = await answering.whole()
        with reading_reply():
            return CHAT.codec.decode_reply(reply)
