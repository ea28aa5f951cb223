"""Runs the app on a socket."""

import gc
import socket
import sys

import uvicorn
from starlette.types import ASGIApp

from toolmask.core.errors import SetupError

# Longer than a proxy in front keeps a connection, or it could reuse one as we close it.
_KEEP_ALIVE_SECONDS = 3600
# Beside a thread that reads a large request, every other waits this long at each of its turns.
_SWITCH_SECONDS = 0.0005
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # One request makes more than the usual 700.


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}") from error
    # Accepted sockets inherit this. Without it each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_of(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        # Not httptools, which uvicorn would prefer: it has no limit on headers, and drops the body
        # of a request that offers an upgrade to HTTP/2, as Java's do.
        http="h11",
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket) -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # What start-up made lives on, and would be walked at every collection.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    server_of(app).run([listener])
