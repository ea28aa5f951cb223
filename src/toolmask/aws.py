"""Makes AWS clients, and explains their errors."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from toolmask.core.errors import SetupError
from toolmask.core.record import AwsCall, note_call

_LOCK = threading.Lock()
_TRACED = ("dynamodb", "s3", "sns")
_RESOURCES = {"Bucket": "bucket_name", "TableName": "table_name", "TopicArn": "topic_arn"}


def aws_client(
    service: str,
    seconds: float = 60,
    attempts: int = 3,
    region: str | None = None,
) -> Any:
    """`seconds` is the wait for a connection, and for each read."""
    config = Config(
        connect_timeout=seconds,
        read_timeout=seconds,
        max_pool_connections=64,
        retries={"mode": "standard", "total_max_attempts": attempts},
    )
    with _LOCK:
        try:
            session, _ = _session()
            # Bedrock also takes an API key, so there only a call can tell.
            if session.get_credentials() is None and service != "bedrock-runtime":
                raise NoCredentialsError
            client = session.client(service, region, config=config)
        except BotoCoreError:
            forget_settings()
            raise
    if service in _TRACED:
        client.meta.events.register("provide-client-params", _begin)
        for event in ("after-call", "after-call-error"):
            client.meta.events.register(event, _end)
    return client


def _begin(params: dict[str, Any], model: Any, context: dict[str, Any], **_: object) -> None:
    resource = {name: params[key] for key, name in _RESOURCES.items() if key in params}
    if tables := params.get("RequestItems"):
        resource["table_name"] = next(iter(tables))
    context["traced"] = str(model.service_model.service_id), model.name, resource, time.time()


def _end(context: dict[str, Any], http_response: Any = None, **_: object) -> None:
    service, operation, resource, start = context["traced"]
    status = http_response.status_code if http_response else 0
    note_call(AwsCall(service, operation, resource, start, time.time(), status))


def forget_settings() -> None:
    """Makes the next client look for credentials and a region afresh."""
    _session_for.cache_clear()


def _session() -> tuple[Any, Any]:
    """Gives boto3's session and botocore's within it. Making them is much of a cold start."""
    return _session_for(
        frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    )


@lru_cache(maxsize=1)
def _session_for(variables: frozenset[tuple[str, str]]) -> tuple[Any, Any]:
    inner = botocore.session.get_session()
    return boto3.Session(botocore_session=inner), inner


def aws_setting(name: str) -> str | None:
    try:
        value: str | None = _session()[1].get_config_variable(name)
    except BotoCoreError:
        return None  # The first call will name the fault.
    return value


def ca_bundle() -> str | None:
    """Gives the certificates that boto3 would trust, if not the usual ones."""
    return aws_setting("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turns an SDK's error into one line: "cannot ACTION: cause"."""
    try:
        yield
    except NoCredentialsError as error:
        raise SetupError(f"cannot {action}: no AWS credentials; set AWS_PROFILE") from error
    except (BotoCoreError, ClientError) as error:
        raise SetupError(f"cannot {action}: {' '.join(str(error).split())}") from error


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))
