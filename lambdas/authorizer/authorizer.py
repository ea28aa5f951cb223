"""Checks a bearer key or `x-api-key`, and tells API Gateway whose usage plan to count it on.

API Gateway can cache an answer only by headers that every request has, so the cache is here.
"""

import hashlib
import hmac
import os
import re
import time
from functools import cache, lru_cache
from typing import Any

import botocore.session

# As `toolmask keys create` makes them. This function has no layer, so cannot import toolmask.
_NAMED_KEY = re.compile(r"tm1\.([a-z0-9][a-z0-9_-]{0,39})\.[\w-]{32,}")


@cache
def _client(service: str) -> Any:
    return botocore.session.get_session().create_client(service)


@lru_cache(maxsize=1)
def _own_key(minute: int) -> str:
    """Read once a minute: a changed key takes effect, and wrong ones cost no look-up."""
    secret = _client("secretsmanager").get_secret_value(SecretId=os.environ["KEY_SECRET_ARN"])
    return str(secret["SecretString"])


@lru_cache(maxsize=1024)
def _identify(token: str, minute: int) -> tuple[str, str]:
    """Gives the key's name, and the identifier of its usage plan. A refusal is never cached."""
    if named := _NAMED_KEY.fullmatch(token):
        found = _client("dynamodb").get_item(
            TableName=os.environ["KEY_TABLE"], Key={"name": {"S": named[1]}}, ConsistentRead=True
        )
        item, given = found.get("Item"), hashlib.sha256(token.encode()).hexdigest()
        if item and hmac.compare_digest(given, item["sha256"]["S"]):
            return named[1], item["meter"]["S"]
    elif token and hmac.compare_digest(token.encode(), _own_key(minute).strip().encode()):
        return "default", os.environ["USAGE_IDENTIFIER"]
    raise PermissionError("Unauthorized")  # API Gateway turns exactly this text into a 401.


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    headers = {name.lower(): value for name, value in (event.get("headers") or {}).items()}
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    # The gateway takes the same one as the caller's name and secret.
    token = bearer.strip() if scheme.lower() == "bearer" else ""
    name, meter = _identify(token or headers.get("x-api-key", "").strip(), int(time.time() // 60))
    every_route = "/".join([*event["methodArn"].split("/")[:2], "*"])
    allow = {"Action": "execute-api:Invoke", "Effect": "Allow", "Resource": every_route}
    return {
        "principalId": name,
        "policyDocument": {"Version": "2012-10-17", "Statement": [allow]},
        "usageIdentifierKey": meter,
    }
