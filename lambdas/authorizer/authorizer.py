"""Checks `Authorization: Bearer KEY`, and tells API Gateway whose usage plan to count it on."""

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


def _identify(token: str) -> tuple[str, str] | None:
    """The key's name, and the identifier of its usage plan."""
    if not (named := _NAMED_KEY.fullmatch(token)):
        key = _own_key(int(time.time() // 60)).strip().encode()
        is_right = key and hmac.compare_digest(token.encode(), key)
        return ("default", os.environ["USAGE_IDENTIFIER"]) if is_right else None
    found = _client("dynamodb").get_item(
        TableName=os.environ["KEY_TABLE"], Key={"name": {"S": named[1]}}, ConsistentRead=True
    )
    item, given = found.get("Item"), hashlib.sha256(token.encode()).hexdigest()
    is_right = item and hmac.compare_digest(given, item["sha256"]["S"])
    return (named[1], item["meter"]["S"]) if is_right else None


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    scheme, _, token = event["authorizationToken"].partition(" ")
    if scheme.lower() != "bearer" or not (caller := _identify(token)):
        raise PermissionError("Unauthorized")  # API Gateway turns exactly this text into a 401.
    # The answer is cached for the key, so it covers every route of the stage.
    every_route = "/".join([*event["methodArn"].split("/")[:2], "*"])
    allow = {"Action": "execute-api:Invoke", "Effect": "Allow", "Resource": every_route}
    return {
        "principalId": caller[0],
        "policyDocument": {"Version": "2012-10-17", "Statement": [allow]},
        "usageIdentifierKey": caller[1],
    }
