"""Has boto3 find the endpoint and sign a request that we then send ourselves.

boto3 cannot cancel a call in flight. Its model would also refuse fields newer than itself, and
encode images a second time.
"""

import re
import ssl
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NamedTuple, NoReturn

import httpx2
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, NoRegionError
from cachetools import LRUCache
from msgspec import Struct

from toolmask.aws import aws_client, aws_credentials, ca_bundle, forget_settings
from toolmask.core.errors import RequestError, SetupError
from toolmask.core.json_data import Json
from toolmask.core.record import AwsCall, note_call
from toolmask.core.threads import needs_thread, quickly
from toolmask.transports.http import Http, Outgoing
from toolmask.transports.signer import Signer

_PASSED_HEADERS = ("accept", "content-type", "x-amzn-bedrock-")
_OF_ONE_CALL = (
    *("authorization", "content-length", "x-amz-date", "x-amz-security-token"),
    *("amz-sdk-invocation-id", "amz-sdk-request", "x-amzn-trace-id"),
)
_SCOPE = re.compile(r"/([\w-]+)/([\w-]+)/aws4_request")
_KNOWN, _QUICK_BYTES = 256, 2**20


class _Signed(Exception):
    def __init__(self, request: Any) -> None:
        self.request = request


class _Known(Struct, frozen=True):
    """Where boto3 sent a call. The next like it needs only a signature."""

    url: str
    headers: dict[str, str]
    signer: Signer

    @classmethod
    def of(cls, sent: Any) -> "_Known | None":
        headers = {n: v.decode() if isinstance(v, bytes) else v for n, v in sent.headers.items()}
        scope = _SCOPE.search(headers.get("Authorization", ""))  # An API key has none.
        if not scope or "?" in sent.url or sent.method != "POST":
            return None
        kept = {name: text for name, text in headers.items() if name.lower() not in _OF_ONE_CALL}
        return cls(sent.url, kept, Signer(sent.url, scope[2], scope[1], aws_credentials()))

    def signed(self, content: bytes | None) -> Any:
        return _Sent("POST", self.url, self.signer.signed(self.headers, content or b""), content)


class _Sent(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | None


class AwsTransport:
    def __init__(self, service: str, title: str, parameters: Callable[[Outgoing], Json]) -> None:
        """`parameters` gives those that boto3 needs to make the request's path."""
        self._service, self._title, self._parameters = service, title, parameters
        self._http = Http(title, _certificates())
        self._client: Any = None
        self._known = LRUCache[object, _Known](_KNOWN)
        self._lock, self._connecting = threading.Lock(), threading.Lock()

    @asynccontextmanager
    async def open(self, request: Outgoing) -> AsyncIterator[httpx2.Response]:
        signed = await quickly(
            lambda: self._sign(request), len(request.content or b"") < _QUICK_BYTES
        )
        headers = dict(signed.headers)
        start, status = time.time(), 0
        try:
            async with self._http.open(signed.method, signed.url, headers, signed.body) as response:
                status = response.status_code
                yield response
        finally:
            operation, model = request.operation.title().replace("_", ""), {"model": request.model}
            note_call(AwsCall(self._service, operation, model, start, time.time(), status, True))

    def _sign(self, request: Outgoing) -> Any:
        """May block, to renew the credentials."""
        key = request.operation, request.model, *_passed(request).items()
        try:
            with self._lock:
                known = self._known.get(key)
            if known:
                return known.signed(request.content)
            needs_thread()
            getattr(self._connected(), request.operation)(Own=request, **self._parameters(request))
        except _Signed as signed:
            if known := _Known.of(signed.request):
                with self._lock:
                    self._known[key] = known
            return signed.request
        except (BotoCoreError, ClientError) as error:
            self._client, self._known = None, LRUCache(_KNOWN)
            forget_settings()
            # A fault of the set-up is a 4xx, so that clients do not retry.
            message = f"the gateway cannot call {self._title}: {_cause(error)}"
            raise RequestError(403, message) from error
        raise AssertionError("boto3 sent the request itself")

    def _connected(self) -> Any:
        """Made on first use: /v1/select needs no AWS account."""
        with self._connecting:
            if self._client is None:
                client = aws_client(self._service, attempts=1)
                client.meta.events.register("provide-client-params", _take_own)
                client.meta.events.register("before-call", _put_own)
                client.meta.events.register("before-send", _hand_over)
                self._client = client
            return self._client


def _certificates() -> ssl.SSLContext | bool:
    if not (bundle := ca_bundle()):
        return True
    try:
        return ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise SetupError(f"cannot read the AWS CA bundle {bundle}: {error.strerror}") from error


def _take_own(params: Json, context: Json, **_: object) -> None:
    context["own"] = params.pop("Own")


def _put_own(params: Json, context: Json, **_: object) -> None:
    request: Outgoing = context.pop("own")
    params["body"] = request.content
    params["headers"] = {"Content-Type": "application/json"} | params["headers"] | _passed(request)


def _passed(request: Outgoing) -> dict[str, str]:
    return {n.title(): v for n, v in request.headers.items() if n.startswith(_PASSED_HEADERS)}


def _hand_over(request: Any, **_: object) -> NoReturn:
    raise _Signed(request)


def _cause(error: Exception) -> str:
    if isinstance(error, NoCredentialsError):
        return "it has no AWS credentials. Set AWS_PROFILE, or start it with --upstream URL"
    if isinstance(error, NoRegionError):
        return (
            "it has no AWS region. Set AWS_DEFAULT_REGION and AWS credentials, "
            "or start it with --upstream URL"
        )
    return " ".join(str(error).split())
