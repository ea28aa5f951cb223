"""Ollama drops old messages to fit its context, which its OpenAI route neither sets nor reports."""

from collections.abc import Mapping

from toolmask.core.errors import Fault, RequestError, reading_reply
from toolmask.core.json_data import compact_json
from toolmask.transports.http import Outgoing
from toolmask.upstreams.upstream import Upstream


class OllamaContext:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream, self._route = upstream, upstream.routes[0]
        self._may_be_ollama = True

    async def length(self, model: str, credentials: Mapping[str, str]) -> int | None:
        """Asks for the context's length. Another kind of server gives None."""
        try:
            if (length := await self._loaded(model, credentials)) is None and self._may_be_ollama:
                # With no prompt this only loads the model, as the call would have to.
                content = compact_json({"model": model}).encode()
                load = Outgoing("/api/generate", content=content, credentials=credentials)
                await self._upstream.fetch(self._route, load)
                length = await self._loaded(model, credentials)
        except RequestError:
            return None
        return length

    async def _loaded(self, model: str, credentials: Mapping[str, str]) -> int | None:
        if not self._may_be_ollama:
            return None
        try:
            request = Outgoing("/api/ps", credentials=credentials, method="GET")
            reply = await self._upstream.fetch(self._route, request)
            with reading_reply():
                lengths = {_name(m["name"]): m.get("context_length") for m in reply["models"]}
        except RequestError as error:
            is_passing = error.fault is Fault.TRANSIENT or error.may_be_billed
            self._may_be_ollama = is_passing or error.status in (401, 403)
            raise
        length = lengths.get(_name(model))
        return length if isinstance(length, int) else None


def _name(model: str) -> str:
    return model.lower().removesuffix(":latest")
