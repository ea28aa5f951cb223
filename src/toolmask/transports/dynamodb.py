"""Calls DynamoDB in its own JSON, with botocore's signer and connections.

With boto3's client and serializer a call takes twice the processor time, and importing the
serializer would add a tenth of a second to a cold start.
"""

import json
import socket
import time
from contextlib import suppress
from typing import Any

from botocore.awsrequest import AWSRequest
from botocore.exceptions import ClientError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from toolmask.aws import aws_client, aws_credentials, aws_setting, sign
from toolmask.core.json_data import Json, compact_json
from toolmask.core.record import AwsCall, note_call

_SECONDS = 1  # The answer waits for the write, so a slow table is given up on.
_CONNECTIONS = 64


class DynamoDbCalls:
    def __init__(self, table: str) -> None:
        found = aws_client("dynamodb").meta
        self._url, self._region, self._table = found.endpoint_url, found.region_name, table
        self._credentials = aws_credentials()
        self._http = URLLib3Session(
            verify=aws_setting("ca_bundle") or True,
            proxies=get_environ_proxies(self._url),
            timeout=_SECONDS,
            max_pool_connections=_CONNECTIONS,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )

    def __call__(self, operation: str, **parameters: Any) -> Json:
        """Raises as boto3 does, and tries once."""
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Target": f"DynamoDB_20120810.{operation}",
        }
        request = AWSRequest("POST", self._url, headers, compact_json(parameters).encode())
        sign(request, self._credentials, "dynamodb", self._region)
        start, status = time.time(), 0
        try:
            response = self._http.send(request.prepare())
            status = response.status_code
        finally:
            resource = {"table_name": self._table}
            note_call(AwsCall("DynamoDB", operation, resource, start, time.time(), status))
        answer = None
        with suppress(ValueError):
            answer = json.loads(response.content)
        if status == 200 and isinstance(answer, dict):
            return answer
        fields = answer if isinstance(answer, dict) else {}
        code = str(fields.get("__type", status)).rpartition("#")[2]
        message = fields.get("message") or fields.get("Message") or ""
        raise ClientError({"Error": {"Code": code, "Message": message}}, operation)
