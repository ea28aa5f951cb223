"""A SageMaker endpoint, made to look like the server in its container."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

import httpx2

from toolmask.core.errors import Fault, RequestError
from toolmask.core.json_data import Json
from toolmask.transports.framing import SSE, aws_events
from toolmask.transports.http import Outgoing, aws_code, passed_headers
from toolmask.transports.sigv4 import AwsTransport

WHOLE, STREAMED = "invoke_endpoint", "invoke_endpoint_with_response_stream"


class SageMakerTransport:
    def __init__(self, endpoint: str) -> None:
        # boto3 insists on a body; the signer puts the real one in its place.
        fields = {"EndpointName": endpoint, "ContentType": "application/json", "Body": ""}
        self._aws = AwsTransport("sagemaker-runtime", "SageMaker", lambda _: fields)

    @asynccontextmanager
    async def open(self, request: Outgoing) -> AsyncIterator[httpx2.Response]:
        async with self._aws.open(request) as response, aclosing(_parts(response)) as parts:
            if not response.is_success:
                yield _containers_refusal(response, _fields(await response.aread()))
            elif request.operation == STREAMED:
                headers = passed_headers(response) | {"content-type": SSE.media_type}
                yield httpx2.Response(200, headers=headers, content=parts, request=response.request)
            else:
                yield response


async def _parts(response: httpx2.Response) -> AsyncGenerator[bytes]:
    """Gives the container's bytes. A part may end anywhere, even within a character."""
    async with aclosing(aws_events(response)) as events:
        async for name, payload, is_exception in events:
            if is_exception:
                fields = _fields(payload)
                status = 504 if fields.get("ErrorCode") == "ModelInvocationTimeExceeded" else 502
                raise RequestError(
                    status, f"SageMaker's stream broke off: {_message(fields) or name}"
                )
            if name == "PayloadPart":
                yield payload


def _containers_refusal(response: httpx2.Response, fields: Json) -> httpx2.Response:
    """Raises RequestError if the refusal is SageMaker's own."""
    own = fields.get("OriginalStatusCode")
    code = aws_code(response)
    headers = passed_headers(response)
    if isinstance(own, int) and 400 <= own < 600:
        text = str(fields.get("OriginalMessage") or "")
        headers = headers | {"content-type": "application/json"}
        return httpx2.Response(own, headers=headers, text=text)
    # A ModelError with no status: the container gave no answer within SageMaker's minute.
    status = {"ModelError": 504, "ThrottlingException": 429}.get(code, response.status_code)
    fault = Fault.TRANSIENT if status in (429, 500, 502, 503) else Fault.FINAL
    message = f"SageMaker answered {response.status_code}: {_message(fields) or code}"
    raise RequestError(status if status >= 400 else 502, message, fault=fault, headers=headers)


def _fields(content: bytes) -> Json:
    with suppress(TypeError, ValueError):
        return {**json.loads(content)}
    return {}


def _message(fields: Json) -> str:
    return str(fields.get("message") or fields.get("Message") or "")
