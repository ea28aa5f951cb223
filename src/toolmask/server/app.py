"""The routes."""

from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from toolmask.core.errors import InputError, RequestError
from toolmask.core.json_data import Json
from toolmask.core.model import ModelCall, Wire
from toolmask.core.shapes import expect, quoted
from toolmask.formats.streams.converse import ConverseStream
from toolmask.formats.streams.openai import OpenAIStream
from toolmask.gateway.delivery import WholeDelivery
from toolmask.gateway.gateway import Gateway
from toolmask.gateway.relay import Relay
from toolmask.gateway.select_route import select
from toolmask.server.access import Access
from toolmask.server.responding import Call, Emit, Endpoint, Handler, error_response, json_response

_ROUTES = (
    "POST /v1/select, /v1/chat/completions, /model/{id}/converse or /model/{id}/converse-stream, "
    "or GET /v1/models or /health"
)
_USE_CONVERSE = (
    "InvokeModel is not supported; use Converse or ConverseStream "
    "(boto3's converse, or LangChain's ChatBedrockConverse)"
)
_LONGEST_MODEL_ID = 2048


def create_app(gateway: Gateway, access: Access, emit: Emit) -> Starlette:
    async def shortlist(call: Call) -> Json:
        return await select(gateway, call.body, call.caller.key, call.record)

    async def chat(call: Call) -> Json:
        call.stream = OpenAIStream(call.body) if call.body.get("stream") else None
        return await answer(call, "openai", expect(call.body.get("model"), str, "model"))

    async def converse(call: Call) -> Json:
        return await answer(call, "converse", call.request.path_params["model"])

    async def converse_stream(call: Call) -> Json:
        call.stream = ConverseStream()
        return await converse(call)

    async def answer(call: Call, wire: Wire, model: str) -> Json:
        if not model.strip(" .") or not model.isprintable() or len(model) > _LONGEST_MODEL_ID:
            raise InputError("model must be the id of a model")
        asked = ModelCall(wire, model, call.body, call.caller.upstream_credentials)
        whole = WholeDelivery()
        delivery = Relay(call.stream, call.write) if call.stream else whole
        await gateway.answer(asked, call.caller.key, delivery, call.record)
        return whole.reply

    async def models(call: Call) -> Json:
        entries = await gateway.models.entries(gateway.upstream, call.caller.upstream_credentials)
        if not (wanted := call.request.path_params.get("model")):
            return {"object": "list", "data": entries}
        for entry in entries:
            if entry["id"] == wanted:
                return entry
        raise RequestError(404, f"the model {quoted(wanted)} is not in /v1/models")

    async def health(request: Request) -> Response:
        await (live := gateway.live).refresh()
        status = (
            "no artifact" if live.selector is None else "stale artifact" if live.fault else "ready"
        )
        share = {"share": live.release.share} if live.release.share < 1 else {}
        return json_response(
            {"status": status, "artifact": live.version, "policy": gateway.policy, **share}
        )

    def route(method: str, path: str, name: str, handler: Handler) -> Route:
        return Route(path, Endpoint(name, handler, access, emit), methods=[method])

    def refused(path: str) -> Route:
        return Route(path, partial(_refuse, 400, _USE_CONVERSE), methods=["POST"])

    no_route = f"no such route; use {_ROUTES}"
    return Starlette(
        routes=[
            route("POST", "/v1/select", "select", shortlist),
            route("POST", "/v1/chat/completions", "chat", chat),
            route("POST", "/model/{model:path}/converse", "converse", converse),
            route(
                "POST", "/model/{model:path}/converse-stream", "converse-stream", converse_stream
            ),
            route("GET", "/v1/models", "models", models),
            route("GET", "/v1/models/{model:path}", "models", models),
            refused("/model/{model:path}/invoke"),
            refused("/model/{model:path}/invoke-with-response-stream"),
            Route("/health", health),
        ],
        exception_handlers={status: partial(_refuse, status, no_route) for status in (404, 405)},
    )


async def _refuse(status: int, message: str, request: Request, *_: Exception) -> Response:
    return error_response(RequestError(status, message), request)
