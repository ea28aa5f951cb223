"""Amazon Bedrock's Converse."""

import asyncio
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing

import httpx2

from toolmask.aws import aws_setting
from toolmask.core.errors import CacheRefusedError, RequestError, StaleThinkingError
from toolmask.core.json_data import Json
from toolmask.core.model import ModelCall
from toolmask.core.replies import parse_reply, understood
from toolmask.formats import converse
from toolmask.formats.cache_points import with_cache_points
from toolmask.formats.openai import model_entry
from toolmask.formats.openai_to_converse.reply import chat_completion
from toolmask.formats.openai_to_converse.request import converse_request, strict_tools
from toolmask.formats.openai_to_converse.stream import Chunks
from toolmask.formats.streams.converse import ERROR_STATUSES
from toolmask.formats.thinking import MISMATCH, dropping_stale_thinking
from toolmask.models.profiles import profile_ids
from toolmask.upstreams import aws_replies
from toolmask.upstreams.aws_signer import AwsSigner, aws_certificates
from toolmask.upstreams.http import Http, Outgoing, error_kind

# The second is how Claude reports a point that Bedrock could not translate.
_CACHE_REFUSAL = re.compile(r"cach(e|ing)|\.type: Field required", re.IGNORECASE)


class Bedrock:
    def __init__(self) -> None:
        self._signer = AwsSigner("bedrock-runtime", "Bedrock")
        self._http = Http("Bedrock", _refusal, aws_certificates())

    async def complete(self, call: ModelCall) -> Json:
        request = await asyncio.to_thread(self._request, "converse", call)
        reply = parse_reply(await self._http.fetch(request))
        with understood():
            return chat_completion(reply, call.body) if call.wire == "openai" else reply

    async def stream(self, call: ModelCall) -> AsyncGenerator[Json]:
        request = await asyncio.to_thread(self._request, "converse_stream", call)
        chunks = Chunks(call.body) if call.wire == "openai" else None
        async with aclosing(self._events(request)) as events:
            async for event in events:
                with understood():
                    translated = [*chunks.translate(event)] if chunks else [event]
                for each in translated:
                    yield each

    async def models(self, credentials: Mapping[str, str]) -> list[Json]:
        return [model_entry(model) for model in profile_ids(aws_setting("region") or "")]

    async def cuts_at(self, call: ModelCall) -> int | None:
        return None

    def unenforced_tools(self, call: ModelCall) -> set[str]:
        is_lost = call.wire == "openai" and not call.profile.strict_tools
        return strict_tools(call.body) if is_lost else set()

    def _request(self, operation: str, call: ModelCall) -> Outgoing:
        body = call.body
        if call.wire == "openai":
            body = converse_request(body, call.model, call.profile)
        if call.drop_stale_thinking:
            body = dropping_stale_thinking(body)
        if call.cache:
            body = with_cache_points(body, call.cache, call.profile)
        if call.hint:
            body = converse.with_hint(body, call.hint)
        return self._signer.sign(operation, body, modelId=call.alias or call.model)

    async def _events(self, request: Outgoing) -> AsyncGenerator[Json]:
        async with (
            self._http.open(request) as response,
            aclosing(aws_replies.events(response, _broken_stream)) as events,
        ):
            async for name, payload in events:
                yield {name: parse_reply(payload)}


def _broken_stream(fault: aws_replies.Fault) -> RequestError:
    message = fault.message or f"Bedrock sent {fault.code}"
    return _error(ERROR_STATUSES.get(fault.code, 502), fault.code, message)


def _refusal(response: httpx2.Response) -> RequestError:
    fault = aws_replies.fault(response)
    return _error(
        response.status_code if response.is_error else 502,
        fault.code,
        fault.message or f"Bedrock answered {response.status_code}",
        response.headers.get("retry-after"),
    )


def _error(status: int, code: str, message: str, retry_after: str | None = None) -> RequestError:
    kind = error_kind(status)
    if MISMATCH in message:
        kind = StaleThinkingError
    elif status in (400, 403) and _CACHE_REFUSAL.search(message):
        kind = CacheRefusedError
    return kind(status, message, aws_code=code or None, retry_after=retry_after)
