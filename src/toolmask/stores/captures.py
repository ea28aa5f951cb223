"""Captured steps in S3, one object each. docs/operations.md gives the format."""

import gzip
import time
import uuid

from toolmask.core.json_data import Json, compact_json
from toolmask.stores.s3 import S3

_SECONDS = 2


class Captures:
    def __init__(self, url: str) -> None:
        self._url, self._s3 = url.rstrip("/"), S3(_SECONDS, attempts=1)

    def __call__(self, step: Json) -> None:
        name = f"{time.strftime('%Y/%m/%d/%H%M%S', time.gmtime())}-{uuid.uuid4().hex}.json.gz"
        self._s3.write(f"{self._url}/{name}", gzip.compress(compact_json(step).encode(), 3))
