"""Calls DynamoDB in its own JSON, over botocore's connections.

With boto3's client and serializer a call takes twice the processor time, and importing the
serializer would add a tenth of a second to a cold start.
"""

import socket
import time
from contextlib import suppress
from typing import Any

from botocore.awsrequest import AWSPreparedRequest
from botocore.exceptions import ClientError
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from toolmask.aws import aws_client, aws_credentials, ca_bundle
from toolmask.core.json_data import Json, loaded, utf8_json
from toolmask.core.record import AwsCall, note_call
from toolmask.transports.signer import Signer

_SECONDS = 1  # The answer waits for the write, so a slow table is given up on.
_CONNECTIONS = 64


class DynamoDbCalls:
    def __init__(self, table: str) -> None:
        found = aws_client("dynamodb").meta
        self._url, self._table = found.endpoint_url, table
        self._signer = Signer(self._url, "dynamodb", found.region_name, aws_credentials())
        self._http = URLLib3Session(
            verify=ca_bundle() or True,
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
        content = utf8_json(parameters)
        headers = self._signer.signed(headers, content)
        request = AWSPreparedRequest("POST", self._url, headers, content, stream_output=False)
        start, status = time.time(), 0
        try:
            response = self._http.send(request)
            status = response.status_code
        finally:
            resource = {"table_name": self._table}
            note_call(AwsCall("DynamoDB", operation, resource, start, time.time(), status))
        answer = None
        with suppress(ValueError):
            answer = loaded(response.content)
        if status == 200 and isinstance(answer, dict):
            return answer
        fields = answer if isinstance(answer, dict) else {}
        code = str(fields.get("__type", status)).rpartition("#")[2]
        message = fields.get("message") or fields.get("Message") or ""
        raise ClientError({"Error": {"Code": code, "Message": message}}, operation)
