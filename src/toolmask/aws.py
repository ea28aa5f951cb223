"""Makes AWS clients, which share one copy of botocore's data: reading it is most of their cost."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import botocore.loaders
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from toolmask.core.errors import SetupError

_LOADER = botocore.loaders.create_loader()
_LOCK = threading.Lock()


def aws_client(
    service: str, seconds: float = 60, attempts: int = 3, region: str | None = None
) -> Any:
    """`seconds` is the wait for a connection, and for each read."""
    config = Config(
        connect_timeout=seconds,
        read_timeout=seconds,
        max_pool_connections=64,
        retries={"mode": "standard", "total_max_attempts": attempts},
    )
    with _LOCK:
        session = botocore.session.get_session()
        session.register_component("data_loader", _LOADER)
        if (
            session.get_credentials() is None and service != "bedrock-runtime"
        ):  # It has API keys too.
            raise NoCredentialsError
        return session.create_client(service, region, config=config)


def aws_setting(name: str) -> str | None:
    try:
        value: str | None = botocore.session.get_session().get_config_variable(name)
    except BotoCoreError:
        return None  # The first call will name the fault.
    return value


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
