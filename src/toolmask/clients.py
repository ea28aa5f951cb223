"""Points a user's own SDK client at the gateway."""

from typing import Any, TypeVar
from urllib.parse import urlsplit

from toolmask.core.errors import SetupError

T = TypeVar("T")


def with_key(client: T, key: str) -> T:
    """Makes this one boto3 client send a gateway key, in place of an AWS signature."""
    from botocore import UNSIGNED

    meta: Any = getattr(client, "meta")  # noqa: B009 (boto3 clients have no static type)
    host = urlsplit(meta.endpoint_url).hostname or ""
    if host.startswith("bedrock") and host.endswith((".amazonaws.com", ".api.aws")):
        raise SetupError("this client calls Bedrock itself; give it the gateway's endpoint_url")

    def add_key(request: Any, **_: object) -> None:
        request.headers["Authorization"] = f"Bearer {key.strip()}"
        # boto3 sends none, and API Gateway looks at it before it passes on a binary answer.
        request.headers.setdefault("Accept", "*/*")

    meta.events.register_first("choose-signer.bedrock-runtime", lambda **_: UNSIGNED)
    meta.events.register("before-send", add_key)
    return client
