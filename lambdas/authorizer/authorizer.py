"""Checks `Authorization: Bearer KEY`, and tells API Gateway whose usage plan to count it on."""

import hmac
import os
import time
from functools import lru_cache
from typing import Any

import botocore.session


@lru_cache(maxsize=1)
def _key(minute: int) -> str:
    """Read once a minute: a changed key takes effect, and wrong ones cost no look-up."""
    secrets = botocore.session.get_session().create_client("secretsmanager")
    return str(secrets.get_secret_value(SecretId=os.environ["KEY_SECRET_ARN"])["SecretString"])


def handler(event: dict[str, Any], context: object) -> dict[str, Any]:
    scheme, _, token = event["authorizationToken"].partition(" ")
    key = _key(int(time.time() // 60)).strip().encode()
    if scheme.lower() != "bearer" or not key or not hmac.compare_digest(token.encode(), key):
        raise PermissionError("Unauthorized")  # API Gateway turns exactly this text into a 401.
    # The answer is cached for the key, so it covers every route of the stage.
    every_route = "/".join([*event["methodArn"].split("/")[:2], "*"])
    allow = {"Action": "execute-api:Invoke", "Effect": "Allow", "Resource": every_route}
    return {
        "principalId": "default",
        "policyDocument": {"Version": "2012-10-17", "Statement": [allow]},
        "usageIdentifierKey": os.environ["USAGE_IDENTIFIER"],
    }
