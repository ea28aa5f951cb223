"""Reading from S3: logs, and artifacts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from toolmask.core.errors import SetupError
from toolmask.selection.artifact import MANIFEST, parse_manifest


class S3:
    def __init__(self) -> None:
        with _explained("S3"):
            self._client = boto3.Session().client("s3")

    def urls(self, url: str) -> list[str]:
        """The object at `url`, or all that lie under it as under a folder."""
        bucket, key = _split(url)
        folder = f"{key.rstrip('/')}/" if key else ""
        with _explained(url):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=bucket, Prefix=key
            )
            keys = [entry["Key"] for page in pages for entry in page.get("Contents", [])]
        return [f"s3://{bucket}/{k}" for k in sorted(keys) if k == key or k.startswith(folder)]

    def read(self, url: str) -> bytes:
        bucket, key = _split(url)
        with _explained(url):
            content: bytes = self._client.get_object(Bucket=bucket, Key=key)["Body"].read()
        return content

    def download_artifact(self, url: str, folder: Path) -> None:
        url = url.rstrip("/")
        manifest = self.read(f"{url}/{MANIFEST}")
        for name in parse_manifest(manifest, url)["files"]:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(self.read(f"{url}/{name}"))
        (folder / MANIFEST).write_bytes(manifest)


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise SetupError(f"cannot read {what}: {' '.join(str(error).split())}") from error
