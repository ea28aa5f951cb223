"""ministack, a local AWS emulator, and the CDK CLI."""

import fcntl
import uuid
from contextlib import contextmanager
from functools import cache

import boto3

from tests.support.environment import pointed_at
from tests.support.processes import ROOT, free_port, run, server_process

MINISTACK = "ministack==1.5.33"


@contextmanager
def run_ministack(folder, python, bedrock_url):
    # An environment of its own: it pins an older botocore, and its functions must not see ours.
    run("uv", "venv", "--quiet", "--python", python, folder / "venv")
    run("uv", "pip", "install", "--quiet", "--python", folder / "venv", MINISTACK, cwd=folder)
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    env = pointed_at(url) | {
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": bedrock_url,
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": port,
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "TMPDIR": folder,
    }
    command = [folder / "venv/bin/ministack"]
    with server_process(command, f"{url}/_ministack/health", folder / "log", env, cwd=folder):
        yield url


def upload(url, bucket, prefix, folder):
    s3 = boto3.client("s3", endpoint_url=url)
    for file in folder.rglob("*"):
        if file.is_file():
            s3.put_object(
                Bucket=bucket, Key=f"{prefix}/{file.relative_to(folder)}", Body=file.read_bytes()
            )


@cache
def _cdk_cli():
    """Installed once, though several test processes may ask at once."""
    pins, installed = ROOT / "package-lock.json", ROOT / "node_modules/.package-lock.json"
    with pins.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.stat().st_mtime < pins.stat().st_mtime:
            run("npm", "ci", "--no-audit", "--no-fund", "--prefer-offline")
    return ROOT / "node_modules/.bin/cdk"


def cdk(*arguments, **options):
    return run(_cdk_cli(), "--no-notices", *arguments, **options)


def create_table(url, *keys):
    """`keys` are (name, type), the partition key first."""
    return boto3.resource("dynamodb", endpoint_url=url).create_table(
        TableName=uuid.uuid4().hex,
        KeySchema=[
            {"AttributeName": name, "KeyType": role}
            for (name, _), role in zip(keys, ("HASH", "RANGE"), strict=False)
        ],
        AttributeDefinitions=[{"AttributeName": n, "AttributeType": t} for n, t in keys],
        BillingMode="PAY_PER_REQUEST",
    )
