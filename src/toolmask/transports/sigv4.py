"""Has boto3 find the endpoint and sign a request that we then send ourselves.

boto3 cannot cancel a call in flight. Its model would also refuse fields newer than itself, and
encode images a second time.
"""

import ssl
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, NoReturn

import httpx2
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, NoRegionError

from toolmask.aws import aws_client, ca_bundle, forget_settings
from toolmask.core.errors import RequestError, SetupError
from toolmask.core.json_data import Json
from toolmask.core.record import AwsCall, note_call
from toolmask.core.threads import in_thread
from toolmask.transports.http import Http, Outgoing

_PASSED_HEADERS = ("accept", "content-type", "x-amzn-bedrock-")


class _Signed(Exception):
    def __init__(self, request: Any) -> None:
        self.request = request


class AwsTransport:
    def __init__(self, service: str, title: str, parameters: Callable[[Outgoing], Json]) -> None:
        """`parameters` gives those that boto3 needs to make the request's path."""
        self._service, self._title, self._parameters = service, title, parameters
        self._http = Http(title, _certificates())
        self._client: Any = None
        self._connecting = threading.Lock()

    @asynccontextmanager
    async def open(self, request: Outgoing) -> AsyncIterator[httpx2.Response]:
        signed = await in_thread(lambda: self._sign(request))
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
        try:
            # boto3 knows no operation for a path, but signs it as it does any other call.
            operation = "invoke_model" if request.operation.startswith("/") else request.operation
            getattr(self._connected(), operation)(Own=request, **self._parameters(request))
        except _Signed as signed:
            return signed.request
        except (BotoCoreError, ClientError) as error:
            self._client = None
            forget_settings()
            # A fault of the set-up is a 4xx, so that clients do not retry.
            message = f"the gateway cannot call {self._title}: {_cause(error)}"
            raise RequestError(403, message) from error
        raise AssertionError("boto3 sent the request itself")

    def _connected(self) -> Any:
        """Makes the client on first use, since /v1/select needs no AWS account."""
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
    if request.operation.startswith("/"):
        params["url"] = params["url"].removesuffix(params["url_path"]) + request.operation
        params["url_path"] = request.operation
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
