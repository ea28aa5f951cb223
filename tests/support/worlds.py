"""Sets a World up on a service's stand-in and on a store."""

import os
import sqlite3
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

from tests.support.emulator import create_table
from tests.support.flaky_table import FAULTS, FlakyTable
from tests.support.gateway import PATIENT, Clock, running
from tests.support.standins import AnthropicStandIn, BedrockStandIn, OpenAIStandIn
from tests.support.world import World
from toolmask.stores.sqlite import SqliteStore

SERVICES = {"bedrock": BedrockStandIn, "anthropic": AnthropicStandIn, "openai": OpenAIStandIn}
OTHER_CARRIERS = [
    *((upstream, "call_tool") for upstream in SERVICES),
    *((upstream, "list") for upstream in ("bedrock", "openai")),
]


class _Countdown:
    """Breaks one call of a store, some calls from now."""

    def __init__(self):
        self._left, self._fault = -1, None

    def set(self, calls, random):
        self._left, self._fault = calls, random.choice(FAULTS[:-1])

    def __call__(self, *_):
        self._left -= 1
        return self._fault if self._left == -1 else None


def _breaking(method, countdown):
    def call(*arguments, **options):
        if (fault := countdown()) != "500":
            result = method(*arguments, **options)
        if fault:
            raise sqlite3.OperationalError("disk I/O error")
        return result

    return call


@contextmanager
def world(seed, upstream, emulator=None, carrier=None):
    """Its store is DynamoDB if the emulator's URL is given, and else SQLite."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        service, countdown, clock = stack.enter_context(SERVICES[upstream]()), _Countdown(), Clock()
        variables = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": service.url}
        if emulator:
            (proxy := stack.enter_context(FlakyTable(emulator))).fault_for = countdown
            variables["AWS_ENDPOINT_URL_DYNAMODB"] = proxy.url
        for name in ("newest", "_insert"):
            method = _breaking(getattr(SqliteStore, name), countdown)
            stack.enter_context(patch.object(SqliteStore, name, method))
        stack.enter_context(patch.dict(os.environ, variables))
        url = {"bedrock": "bedrock", "anthropic": f"anthropic:{service.url}"}.get(
            upstream, service.url
        )

        @cache
        def store(name):
            if not emulator:
                return "--state", f"{folder}/{name}"
            return "--table", create_table(emulator, ("id", "S"), ("step", "N")).name

        def gateway(name, *options):
            options = "--upstream", url, "--control", "0", *store(name), *options
            return running(*options, clock=clock, waits=PATIENT | {"hold": 0.02})

        yield World(seed, upstream, service, gateway, countdown.set, clock, carrier)
