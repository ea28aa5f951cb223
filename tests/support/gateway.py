"""A running gateway, and the real clients pointed at it."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass

import boto3
import httpx2
import openai
from botocore.config import Config

from toolmask import with_key
from toolmask.cli.serve import make_app
from toolmask.core.waits import Waits
from toolmask.server.process import listen, server_of

PATIENT = {"hold": 120, "store": 120, "capture": 120, "first_release": 120}


@dataclass
class Clients:
    url: str

    def openai(self, key="unused"):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def boto3(self, key=None):
        config = Config(retries={"total_max_attempts": 1})
        client = boto3.client("bedrock-runtime", endpoint_url=self.url, config=config)
        return with_key(client, key) if key else client

    def post(self, path, body=None, **options):
        return httpx2.post(self.url + path, json=body, timeout=120, **options)


class Clock:
    now = 4_000_000_000

    def __call__(self):
        return self.now


def make_patient(monkeypatch):
    """So that no test depends on chance, or on how fast this machine is."""
    monkeypatch.setenv("TOOLMASK_CONTROL", "0")
    monkeypatch.setenv("TOOLMASK_SELECT_SECONDS", "120")


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@contextmanager
def running(*arguments, waits=PATIENT, **options):
    app = make_app(*arguments, waits=Waits(**waits), **options)
    server = server_of(app)
    with listen("127.0.0.1", 0) as listener:
        clients = Clients(f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield clients
        finally:
            server.should_exit = True
            thread.join(30)
