"""HTTP to a model service. Cancelling a call closes its connection, which stops the model."""

import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import httpx2

from toolmask.core.errors import RequestError, TransientError

_CONNECT_SECONDS = 10
_READ_SECONDS = 600
_TRANSIENT_STATUSES = (429, 500, 502, 503, 529)


@dataclass(frozen=True, slots=True)
class Outgoing:
    url: str | httpx2.URL
    headers: Mapping[str, str] = field(repr=False)
    body: bytes | None = field(default=None, repr=False)


class Http:
    def __init__(
        self,
        service: str,
        refusal: Callable[[httpx2.Response], RequestError],
        verify: ssl.SSLContext | bool = True,
    ) -> None:
        self._service, self._refusal = service, refusal
        self._client = httpx2.AsyncClient(
            headers={"content-type": "application/json"},
            timeout=httpx2.Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS),
            # As many as there are requests in flight; a queue here would only hide the wait.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
            verify=verify,
        )

    async def fetch(self, request: Outgoing) -> bytes:
        async with self.open(request) as response:
            return await response.aread()

    @asynccontextmanager
    async def open(self, request: Outgoing) -> AsyncIterator[httpx2.Response]:
        method, answered = "GET" if request.body is None else "POST", False
        try:
            async with self._client.stream(
                method, request.url, headers=request.headers, content=request.body
            ) as response:
                answered = True
                if not response.is_success:
                    await response.aread()
                    raise self._refusal(response)
                yield response
        except httpx2.ReadTimeout as error:
            message = f"{self._service} did not answer within {_READ_SECONDS} seconds"
            raise RequestError(504, message) from error
        except httpx2.RequestError as error:
            cause = str(error) or type(error).__name__
            if answered:  # It has been billed, so whether to pay again is the client's choice.
                raise RequestError(
                    502, f"the answer of {self._service} broke off: {cause}"
                ) from error
            raise TransientError(502, f"cannot reach {self._service}: {cause}") from error


def error_kind(status: int) -> type[RequestError]:
    return TransientError if status in _TRANSIENT_STATUSES else RequestError
