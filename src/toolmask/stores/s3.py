"""Objects in S3, by URL."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from toolmask.aws import aws_client, error_code, explained
from toolmask.selection.artifact import MANIFEST, parse_manifest

_SMALL_BYTES = 4 * 2**20


class S3:
    def __init__(self, seconds: float = 60, attempts: int = 3) -> None:
        self._limits = seconds, attempts

    @cached_property
    def _client(self) -> Any:
        return aws_client("s3", *self._limits)

    def urls(self, url: str) -> list[str]:
        """Gives the object at `url`, or all that lie under it as under a folder."""
        bucket, key = _split(url)
        folder = f"{key.rstrip('/')}/" if key else ""
        with explained(f"read {url}"):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=bucket, Prefix=key
            )
            keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        return [f"s3://{bucket}/{k}" for k in sorted(keys) if k == key or k.startswith(folder)]

    def read(self, url: str) -> bytes:
        with explained(f"read {url}"):
            return self._get(url)[0]

    def read_if_small(self, url: str) -> bytes | None:
        bucket, key = _split(url)
        with explained(f"read {url}"):
            found = self._client.get_object(Bucket=bucket, Key=key)
            with found["Body"] as body:
                return body.read() if found["ContentLength"] <= _SMALL_BYTES else None

    @contextmanager
    def open(self, url: str) -> Iterator[io.BufferedReader]:
        """Opens an object that may not fit in memory."""
        bucket, key = _split(url)
        with explained(f"read {url}"):
            body = self._client.get_object(Bucket=bucket, Key=key)["Body"]
            with io.BufferedReader(body) as file:
                yield file

    def read_tagged(self, url: str) -> tuple[bytes, str] | None:
        """Gives the content and its ETag, or None if there is no such object."""
        with explained(f"read {url}"):
            try:
                return self._get(url)
            except ClientError as error:
                if error_code(error) != "NoSuchKey":
                    raise
                return None

    def write(self, url: str, content: bytes, replacing: str | None = None) -> bool:
        """Writes only over the ETag `replacing`, or else where nothing is. Tells whether it did."""
        bucket, key = _split(url)
        condition = {"IfMatch": replacing} if replacing else {"IfNoneMatch": "*"}
        with explained(f"write {url}"):
            try:
                self._client.put_object(Bucket=bucket, Key=key, Body=content, **condition)
            except ClientError as error:
                if error_code(error) not in ("PreconditionFailed", "ConditionalRequestConflict"):
                    raise
                return False
        return True

    @contextmanager
    def artifact_copy(self, url: str) -> Iterator[Path]:
        url = url.rstrip("/")
        manifest = self.read(f"{url}/{MANIFEST}")
        with tempfile.TemporaryDirectory(prefix="toolmask-") as scratch:
            for name in parse_manifest(manifest, url)["files"]:
                (path := Path(scratch, name)).parent.mkdir(exist_ok=True)
                path.write_bytes(self.read(f"{url}/{name}"))
            Path(scratch, MANIFEST).write_bytes(manifest)
            yield Path(scratch)

    def _get(self, url: str) -> tuple[bytes, str]:
        bucket, key = _split(url)
        found = self._client.get_object(Bucket=bucket, Key=key)
        return found["Body"].read(), found["ETag"]


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key
