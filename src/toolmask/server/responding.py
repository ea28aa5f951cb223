"""Answers one request, whole or streamed. The one place where errors become statuses."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from toolmask.core.errors import InputError, RequestError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.keys import key_name
from toolmask.core.record import Record
from toolmask.core.shapes import expect, parse_json
from toolmask.formats.streams.pieces import StreamFormat
from toolmask.formats.wire import WIRE_FORMATS
from toolmask.server.access import Access, Caller

MAX_BODY_BYTES = 32 * 2**20
HUNG_UP = 499

_log = logging.getLogger("toolmask")


class Call:
    """What a handler has of its request."""

    def __init__(self, request: Request, record: Record, send: Send) -> None:
        self.request, self.record, self._send = request, record, send
        self.caller = Caller("", {})
        self.body: Json = {}
        self.stream: StreamFormat | None = None
        self.is_streaming = False

    async def write(self, data: bytes, is_last: bool = False) -> None:
        """The status and headers go out with the first bytes, once `stream` is set."""
        assert self.stream is not None
        if not self.is_streaming:
            self.is_streaming = True
            own = {"content-type": self.stream.media_type, "cache-control": "no-cache"}
            # Or nginx would collect the stream before passing it on.
            headers = _headers(self.record) | own | {"x-accel-buffering": "no"}
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._send({"type": "http.response.body", "body": data, "more_body": not is_last})


Handler = Callable[[Call], Awaitable[Json]]
Emit = Callable[[Record], None]


class Endpoint:
    """An ASGI app for one route. A handler that streams returns nothing of use."""

    def __init__(self, name: str, handler: Handler, access: Access, emit: Emit) -> None:
        self._name, self._handler, self._access, self._emit = name, handler, access, emit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        record = Record(self._name, trace_header=request.headers.get("x-amzn-trace-id", ""))
        call, failure, reply = Call(request, record, send), None, {}
        try:
            call.caller = self._access.admit(request.headers)
            record.key_name = key_name(call.caller.key) if call.caller.key else None
            data = await _read_body(request)
            reply = await _until_hang_up(self._handle(call, data), receive)
        except Exception as error:
            failure = _request_error(error)
            record.status = failure.status
        try:
            self._emit(record)  # Before the last byte, after which Lambda may freeze the process.
        except Exception as error:
            _log.error("the request's record was lost to %s", type(error).__name__)
        if call.stream and call.is_streaming:
            last = call.stream.encode_error(failure) if failure else call.stream.end
            await call.write(last, is_last=True)
            return
        response = error_response(failure, request) if failure else json_response(reply)
        response.headers.update(_headers(record))
        await response(scope, receive, send)

    async def _handle(self, call: Call, data: bytes) -> Json:
        if call.request.method == "POST":
            parsed = await asyncio.to_thread(parse_json, data, "the request body")
            call.body = expect(parsed, dict, "the request body")
        return await self._handler(call)


async def _read_body(request: Request) -> bytes:
    too_large = RequestError(413, f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB")
    declared, body = request.headers.get("content-length", ""), bytearray()
    if declared.isdecimal() and int(declared) > MAX_BODY_BYTES:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)


async def _until_hang_up(work: Awaitable[Json], receive: Receive) -> Json:
    """Once the body is read, the only message left to receive is that the client has gone."""
    working, hang_up = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait([working, hang_up], return_when=asyncio.FIRST_COMPLETED)
    finally:
        hang_up.cancel()
        working.cancel()
        await asyncio.wait([working])
    if working.cancelled():
        raise ClientDisconnect
    return working.result()


def _headers(record: Record) -> dict[str, str]:
    if not record.reason:
        return {}
    model = {"x-toolmask-model": quote(record.model, ":/")} if record.model else {}
    return model | {
        "x-toolmask-shown": str(record.shown),
        "x-toolmask-offered": str(record.offered),
        "x-toolmask-reason": record.reason,
    }


def json_response(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(compact_json(body), status, headers, "application/json")


def error_response(error: RequestError, request: Request) -> Response:
    wire = WIRE_FORMATS["converse" if request.scope["path"].startswith("/model/") else "openai"]
    headers = wire.error_headers(error)
    if error.retry_after:
        headers["retry-after"] = error.retry_after
    return json_response(wire.error_body(error), error.status, headers)


def _request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, InputError):
        return RequestError(400, str(error))
    if isinstance(error, ClientDisconnect):
        return RequestError(HUNG_UP, "the client hung up")
    # Where and what, but not the error's text, which may quote the prompt.
    frames = "".join(traceback.format_tb(error.__traceback__))
    _log.error("unexpected %s\n%s", type(error).__name__, frames)
    return RequestError(500, f"toolmask failed with {type(error).__name__}; see its log")
