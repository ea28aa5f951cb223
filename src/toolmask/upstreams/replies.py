"""What all upstreams share: how long to wait for a reply, and what to do with a garbled one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json

CONNECT_SECONDS = 10
READ_SECONDS = 600
CONNECTIONS = 256


@contextmanager
def understood() -> Iterator[None]:
    """Within this, a reply of the wrong shape is the model service's fault, not the client's."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise RequestError(502, "the model service's reply is not in its API's format") from error


def parse_reply(content: bytes) -> Json:
    with understood():
        return {**json.loads(content)}
