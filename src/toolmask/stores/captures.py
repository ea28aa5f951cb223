"""Captured steps, one file or object each. docs/operations.md gives the format."""

import gzip
import tempfile
import time
import uuid
from pathlib import Path

from toolmask.core.errors import SetupError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.keys import DEFAULT_NAME
from toolmask.stores.s3 import S3

_SECONDS = 2


class Captures:
    def __init__(self, place: str) -> None:
        self._place = place.rstrip("/")
        self._s3 = S3(_SECONDS, attempts=1) if place.startswith("s3://") else None
        if self._s3:
            return
        if "://" in place:
            raise SetupError("--capture must be a folder or an s3:// URL")
        try:
            Path(place).mkdir(0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=place).close()
        except OSError as error:
            raise SetupError(f"cannot capture to {place}: {error.strerror}") from error

    def __call__(self, step: Json) -> None:
        name = f"{time.strftime('%Y/%m/%d/%H%M%S', time.gmtime())}-{uuid.uuid4().hex}.json.gz"
        name = name if step["agent"] == DEFAULT_NAME else f"agents/{step['agent']}/{name}"
        content = gzip.compress(compact_json(step).encode(), 3)
        if self._s3:
            self._s3.write(f"{self._place}/{name}", content)
            return
        (path := Path(self._place, name)).parent.mkdir(0o700, parents=True, exist_ok=True)
        # Only its owner can read it, and no reader meets half a file.
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
            file.write(content)
        Path(file.name).rename(path)
