"""Amazon Bedrock's Converse, through boto3."""

import logging
import threading
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectionError,
    HTTPClientError,
    NoCredentialsError,
    NoRegionError,
    ReadTimeoutError,
)

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.model import ModelCall
from toolmask.formats.openai_to_converse.reply import chat_completion
from toolmask.formats.openai_to_converse.request import converse_request
from toolmask.upstreams.replies import (
    CONNECT_SECONDS,
    CONNECTIONS,
    READ_SECONDS,
    parse_reply,
    understood,
)

_log = logging.getLogger("toolmask")
_CONFIG = Config(
    connect_timeout=CONNECT_SECONDS,
    read_timeout=READ_SECONDS,
    max_pool_connections=CONNECTIONS,
    tcp_keepalive=True,
    # Clients retry by themselves. Ours would multiply theirs, and bill a timed-out call again.
    retries={"mode": "standard", "total_max_attempts": 1},
)
_THINKING_MISMATCH = "bound to a different conversation"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"


class Bedrock:
    def __init__(self) -> None:
        self._client: Any = None
        self._lock = threading.Lock()

    def complete(self, call: ModelCall) -> Json:
        if call.wire == "openai":
            reply = self._converse(call.model, converse_request(call.body, call.model))
            with understood():
                return chat_completion(reply, call.body)
        try:
            return self._converse(call.model, call.body)
        except RequestError as error:
            if not (call.tools_vary and _THINKING_MISMATCH in str(error)):
                raise
        _log.warning("the tool list changed under signed thinking; the model will drop that")
        return self._converse(call.model, _dropping_stale_thinking(call.body))

    def _converse(self, model: str, body: Json) -> Json:
        try:
            return parse_reply(self._connected().converse(modelId=model, RawBody=body)["RawBody"])
        except ClientError as error:
            raise _refusal(error) from error
        except BotoCoreError as error:
            if isinstance(error, NoCredentialsError):
                self._client = None  # The next request looks for credentials afresh.
            raise _failure(error) from error

    def _connected(self) -> Any:
        """Made on first use: /v1/select needs no AWS account."""
        with self._lock:
            if self._client is None:
                self._client = boto3.Session().client("bedrock-runtime", config=_CONFIG)
                events = self._client.meta.events
                events.register("provide-client-params.*.Converse", _take_raw_body)
                events.register("before-call.*.Converse", _send_raw_body)
                events.register("after-call.*.Converse", _keep_raw_body)
            return self._client


# boto3 finds the endpoint and signs. The bodies bypass its model, which would refuse fields newer
# than itself and encode images a second time.
def _take_raw_body(params: Json, context: Json, **_: object) -> None:
    context["raw_body"] = params.pop("RawBody")


def _send_raw_body(params: Json, context: Json, **_: object) -> None:
    params["body"] = compact_json(context["raw_body"]).encode()


def _keep_raw_body(parsed: Json, http_response: Any, **_: object) -> None:
    parsed["RawBody"] = http_response.content


def _dropping_stale_thinking(body: Json) -> Json:
    fields = body.get("additionalModelRequestFields") or {}
    binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    changed = {
        "anthropic_beta": list(dict.fromkeys([*fields.get("anthropic_beta", []), _BINDING_BETA])),
        "thinking": fields.get("thinking", {"type": "adaptive"}) | binding,
    }
    return body | {"additionalModelRequestFields": fields | changed}


def _refusal(error: ClientError) -> RequestError:
    details, http = error.response["Error"], error.response["ResponseMetadata"]
    return RequestError(
        http["HTTPStatusCode"],
        details.get("Message") or f"Bedrock answered {http['HTTPStatusCode']}",
        aws_code=details.get("Code"),
        retry_after=http["HTTPHeaders"].get("retry-after"),
    )


def _failure(error: BotoCoreError) -> RequestError:
    if isinstance(error, ReadTimeoutError):
        return RequestError(504, f"Bedrock did not answer within {READ_SECONDS} seconds")
    if isinstance(error, ConnectionError | HTTPClientError):
        return RequestError(502, f"cannot reach Bedrock: {error}")
    # The rest are faults of the set-up: a 4xx, so that clients do not retry.
    if isinstance(error, NoCredentialsError):
        cause = "it has no AWS credentials. Set AWS_PROFILE, or start it with --upstream URL"
    elif isinstance(error, NoRegionError):
        cause = (
            "it has no AWS region. Set AWS_DEFAULT_REGION and AWS credentials, "
            "or start it with --upstream URL"
        )
    else:
        cause = " ".join(str(error).split())
    return RequestError(403, f"the gateway cannot call Bedrock: {cause}")
