"""ministack, a local AWS emulator, and the CDK CLI."""

import json
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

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
    run("npm", "ci", "--no-audit", "--no-fund", "--prefer-offline")
    return ROOT / "node_modules/.bin/cdk"


def cdk(*arguments, **options):
    return run(_cdk_cli(), "--no-notices", *arguments, **options)


@dataclass
class Assembly:
    """What `cdk synth` wrote."""

    folder: Path

    @property
    def template_file(self):
        return self.folder / "toolmask-prod.template.json"

    def resources(self, kind):
        resources = json.loads(self.template_file.read_text())["Resources"].values()
        return [resource for resource in resources if resource["Type"] == f"AWS::{kind}"]

    def properties(self, kind):
        (resource,) = self.resources(kind)
        return resource["Properties"]

    @property
    def gateway(self):
        (function,) = [f for f in self.resources("Lambda::Function") if "Layers" in f["Properties"]]
        return function

    def asset(self, resource):
        return self.folder / resource["Metadata"]["aws:asset:path"]


def synth(folder, region, *context):
    settings = [part for setting in context for part in ("-c", setting)]
    env = {"AWS_REGION": region, "AWS_DEFAULT_REGION": region}
    cdk("synth", "--quiet", "-o", folder, *settings, env=env)
    return Assembly(folder)
