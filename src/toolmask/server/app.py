"""The routes, and the one place where errors become statuses."""

import logging
import traceback
from collections.abc import Callable
from functools import partial

import anyio.to_thread
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from toolmask import telemetry
from toolmask.core.errors import InputError, RequestError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.model import ModelCall, Wire
from toolmask.core.record import Record
from toolmask.formats.shapes import expect, parse_json
from toolmask.formats.wire import WIRE_FORMATS
from toolmask.gateway.gateway import Gateway
from toolmask.server.access import Access, Caller
from toolmask.upstreams.replies import CONNECTIONS

MAX_BODY_BYTES = 32 * 2**20
_ROUTES = "POST /v1/select, /v1/chat/completions or /model/{id}/converse, or GET /health"

_log = logging.getLogger("toolmask")
_Handler = Callable[[Request, bytes, Caller, Record], Json]


def create_app(gateway: Gateway, access: Access) -> Starlette:
    if gateway.selector.note:
        _log.warning("%s", gateway.selector.note)
    # Each request holds a thread while it waits for the model.
    threads = anyio.CapacityLimiter(CONNECTIONS)

    def select(request: Request, data: bytes, caller: Caller, record: Record) -> Json:
        return gateway.select(_object(data), caller.key, record)

    def chat(request: Request, data: bytes, caller: Caller, record: Record) -> Json:
        body = _object(data)
        if body.get("stream"):
            raise InputError("streaming is not supported yet; set 'stream' to false")
        return complete("openai", expect(body.get("model"), str, "model"), body, caller, record)

    def converse(request: Request, data: bytes, caller: Caller, record: Record) -> Json:
        return complete("converse", request.path_params["model"], _object(data), caller, record)

    def complete(wire: Wire, model: str, body: Json, caller: Caller, record: Record) -> Json:
        if not model.strip() or not model.isprintable():
            raise InputError("model must be the id of a model")
        call = ModelCall(wire, model, body, caller.upstream_credentials)
        return gateway.complete(call, caller.key, record)

    async def answer(name: str, handler: _Handler, request: Request) -> Response:
        record = Record(name)
        try:
            caller = access.admit(request.headers)
            work = partial(handler, request, await _read_body(request), caller, record)
            response = _json(await anyio.to_thread.run_sync(work, limiter=threads))
        except Exception as error:
            response = _error_response(_request_error(error), request)
        record.status = response.status_code
        if record.reason:
            response.headers["x-toolmask-shown"] = str(record.shown)
            response.headers["x-toolmask-offered"] = str(record.offered)
            response.headers["x-toolmask-reason"] = record.reason
        telemetry.emit(record)
        return response

    async def health(request: Request) -> Response:
        artifact = gateway.selector.version
        return _json({"status": "ready", "artifact": artifact, "policy": gateway.policy})

    def post(path: str, name: str, handler: _Handler) -> Route:
        return Route(path, partial(answer, name, handler), methods=["POST"])

    return Starlette(
        routes=[
            post("/v1/select", "select", select),
            post("/v1/chat/completions", "chat", chat),
            post("/model/{model:path}/converse", "converse", converse),
            post("/model/{model:path}/converse-stream", "converse-stream", _refuse_stream),
            Route("/health", health),
        ],
        exception_handlers={404: partial(_no_route, 404), 405: partial(_no_route, 405)},
    )


def _refuse_stream(request: Request, data: bytes, caller: Caller, record: Record) -> Json:
    raise InputError("streaming is not supported yet; use Converse in place of ConverseStream")


def _no_route(status: int, request: Request, error: Exception) -> Response:
    return _error_response(RequestError(status, f"no such route; use {_ROUTES}"), request)


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise RequestError(413, f"the body is over the limit of {MAX_BODY_BYTES >> 20} MiB")
    return bytes(body)


def _object(data: bytes) -> Json:
    return expect(parse_json(data, "the request body"), dict, "the request body")


def _json(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(compact_json(body), status, headers, "application/json")


def _request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, InputError):
        return RequestError(400, str(error))
    if isinstance(error, ClientDisconnect):
        return RequestError(400, "the client hung up before the body was complete")
    # Where and what, but not the error's text, which may quote the prompt.
    frames = "".join(traceback.format_tb(error.__traceback__))
    _log.error("unexpected %s\n%s", type(error).__name__, frames)
    return RequestError(500, f"toolmask failed with {type(error).__name__}; see its log")


def _error_response(error: RequestError, request: Request) -> Response:
    wire = WIRE_FORMATS["converse" if request.scope["path"].startswith("/model/") else "openai"]
    headers = wire.error_headers(error)
    if error.retry_after:
        headers["retry-after"] = error.retry_after
    return _json(wire.error_body(error), error.status, headers)
