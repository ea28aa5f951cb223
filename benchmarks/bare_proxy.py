"""The benchmarks' floor: the gateway's own server and client, passing bytes on unread."""

import sys

import httpx2
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

from toolmask.server.process import listen, run


def main(port: str, upstream: str) -> None:
    client = httpx2.AsyncClient(base_url=upstream, timeout=120)

    async def forward(request: Request) -> StreamingResponse:
        sent = client.build_request("POST", request.url.path, content=await request.body())
        answer = await client.send(sent, stream=True)
        return StreamingResponse(answer.aiter_raw(), background=BackgroundTask(answer.aclose))

    app = Starlette(routes=[Route("/{path:path}", forward, methods=["POST"])])
    run(app, listen("127.0.0.1", int(port)))


if __name__ == "__main__":
    main(*sys.argv[1:])
