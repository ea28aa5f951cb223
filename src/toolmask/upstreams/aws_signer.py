"""Has boto3 find the endpoint and sign a request that we then send ourselves.

boto3 cannot cancel a call in flight. Its model would also refuse fields newer than itself, and
encode images a second time.
"""

import ssl
import threading
from typing import Any, NoReturn

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, NoRegionError

from toolmask.aws import aws_client, aws_setting, forget_settings
from toolmask.core.errors import RequestError, SetupError
from toolmask.core.json_data import Json, compact_json
from toolmask.upstreams.http import Outgoing


class _Signed(Exception):
    def __init__(self, request: Outgoing) -> None:
        self.request = request


class AwsSigner:
    def __init__(self, service: str, title: str) -> None:
        self._service, self._title = service, title
        self._client: Any = None
        self._lock = threading.Lock()

    def sign(self, operation: str, body: Json, **parameters: str) -> Outgoing:
        """May block, to renew the credentials."""
        try:
            getattr(self._connected(), operation)(RawBody=body, **parameters)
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
        """Made on first use: /v1/select needs no AWS account."""
        with self._lock:
            if self._client is None:
                client = aws_client(self._service, attempts=1)
                client.meta.events.register("provide-client-params", _take_raw_body)
                client.meta.events.register("before-call", _put_raw_body)
                client.meta.events.register("before-send", _hand_over)
                self._client = client
            return self._client


def aws_certificates() -> ssl.SSLContext | bool:
    if not (bundle := aws_setting("ca_bundle")):
        return True
    try:
        return ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise SetupError(f"cannot read the AWS CA bundle {bundle}: {error.strerror}") from error


def _take_raw_body(params: Json, context: Json, **_: object) -> None:
    context["raw_body"] = params.pop("RawBody")


def _put_raw_body(params: Json, context: Json, **_: object) -> None:
    params["body"] = compact_json(context.pop("raw_body")).encode()


def _hand_over(request: Any, **_: object) -> NoReturn:
    raise _Signed(Outgoing(request.url, dict(request.headers), request.body))


def _cause(error: Exception) -> str:
    if isinstance(error, NoCredentialsError):
        return "it has no AWS credentials. Set AWS_PROFILE, or start it with --upstream URL"
    if isinstance(error, NoRegionError):
        return (
            "it has no AWS region. Set AWS_DEFAULT_REGION and AWS credentials, "
            "or start it with --upstream URL"
        )
    return " ".join(str(error).split())
