"""What to do with a garbled reply."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json


@contextmanager
def understood() -> Iterator[None]:
    """Within this, a reply of the wrong shape is the model service's fault, not the client's."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise RequestError(502, "the model service's reply is not in its API's format") from error


def parse_reply(content: bytes | str) -> Json:
    with understood():
        return {**json.loads(content)}
