"""HTTP to a model service. Cancelling a call closes its connection, which stops the model."""

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Protocol

import httpx2

from toolmask.core.errors import Fault, RequestError

_CONNECT_SECONDS = 10
_READ_SECONDS = 900
# Under the five seconds after which many servers close a connection, so as not to race them.
_IDLE_SECONDS = 4
_UNSENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
# These describe the connection or the service's own site, or would hand over its session.
_NOT_PASSED_ON = (
    *("access-control-", "alt-svc", "cache-control", "connection", "content-", "date", "etag"),
    *("keep-alive", "location", "nel", "proxy-", "report-to", "server", "set-cookie", "trailer"),
    *("strict-transport-security", "transfer-encoding", "upgrade", "vary", "x-accel-"),
    *("x-amzn-errortype", "x-amzn-trace-id", "x-toolmask-"),
)


@dataclass(frozen=True, slots=True)
class Outgoing:
    operation: str
    """A path below the service's URL, or the name of an AWS operation."""
    model: str = ""
    content: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    credentials: Mapping[str, str] = field(default_factory=dict)
    """The client's own, if the gateway has no keys."""
    method: str = "POST"

    __repr__ = object.__repr__  # It holds secrets.


class Transport(Protocol):
    def open(self, request: Outgoing) -> AbstractAsyncContextManager[httpx2.Response]:
        """Gives the response, whatever its status. Raises RequestError if there is none."""


class Http:
    def __init__(self, service: str, verify: ssl.SSLContext | bool = True) -> None:
        self._service = service
        self._client = httpx2.AsyncClient(
            # All callers share this client, so it must remember nothing of any.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            # As many as there are requests in flight; a queue here would only hide the wait.
            limits=httpx2.Limits(
                max_connections=None, max_keepalive_connections=64, keepalive_expiry=_IDLE_SECONDS
            ),
            headers={"content-type": "application/json"},
            timeout=httpx2.Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS),
            verify=verify,
        )

    @asynccontextmanager
    async def open(
        self, method: str, url: str | httpx2.URL, headers: Mapping[str, str], content: bytes | None
    ) -> AsyncIterator[httpx2.Response]:
        try:
            async with self._client.stream(
                method, url, headers=headers, content=content
            ) as response:
                yield response
        except httpx2.ReadTimeout as error:
            message = f"{self._service} did not answer within {_READ_SECONDS} seconds"
            raise RequestError(504, message, may_be_billed=True) from error
        except httpx2.RequestError as error:
            cause = str(error) or type(error).__name__
            if isinstance(error, _UNSENT):
                message = f"cannot reach {self._service}: {cause}"
                raise RequestError(502, message, fault=Fault.TRANSIENT) from error
            # Whether to pay again is the client's choice.
            message = f"the answer of {self._service} broke off: {cause}"
            raise RequestError(502, message, may_be_billed=True) from error


class UrlTransport:
    """`key_header` is where the service wants a key. `key` replaces the client's own."""

    def __init__(self, base_url: str, key: str | None, key_header: str = "authorization") -> None:
        self._url = httpx2.URL(base_url)
        self._key, self._key_header = key, key_header
        self._http = Http(f"the model service at {self._url.netloc.decode()}")

    def open(self, request: Outgoing) -> AbstractAsyncContextManager[httpx2.Response]:
        url = _url_of(self._url, request.operation)
        headers = {**request.headers, **self._authentication(request.credentials)}
        return self._http.open(request.method, url, headers, request.content)

    def _authentication(self, own: Mapping[str, str]) -> Mapping[str, str]:
        bearer = own.get("authorization", "").partition(" ")[2].strip()
        is_oauth = bearer.startswith("sk-ant-oat")  # Anthropic takes that only as a bearer.
        if not self._key and (self._key_header in own or is_oauth or not own):
            return own
        key = self._key or own.get("x-api-key") or bearer
        return {self._key_header: f"Bearer {key}" if self._key_header == "authorization" else key}


@lru_cache(maxsize=64)
def _url_of(service: httpx2.URL, operation: str) -> httpx2.URL:
    path, _, query = operation.partition("?")
    base = service.path.rstrip("/") or "/v1"
    path = f"{base.removesuffix('/v1')}{path}" if path.startswith("/") else f"{base}/{path}"
    url = service.copy_with(path=path)
    return url.copy_merge_params(httpx2.QueryParams(query)) if query else url


def passed_headers(response: httpx2.Response) -> dict[str, str]:
    """Each SDK looks for the request's id under its own service's name."""
    passed = {
        n: v
        for n, v in response.headers.items()
        if not n.startswith(_NOT_PASSED_ON) and v.isascii()
    }
    names = ("x-request-id", "request-id", "x-amzn-requestid")
    request_id = next((passed[name] for name in names if name in passed), None)
    return dict.fromkeys(names, request_id) | passed if request_id else passed


def aws_code(response: httpx2.Response) -> str:
    return str(response.headers.get("x-amzn-errortype", "")).partition(":")[0]
