import os
import sys
import tempfile
from contextlib import ExitStack

import pytest
from hypothesis import settings

from tests.support.environment import isolate

isolate(os.environ, tempfile.mkdtemp(prefix="toolmask-tests-"))

from tests.support.emulator import run_ministack  # noqa: E402
from tests.support.gateway import running  # noqa: E402
from tests.support.standins import BedrockStandIn, OpenAIStandIn  # noqa: E402
from toolmask import Selector  # noqa: E402
from toolmask.selection.encoder_files import locate_encoder  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=80)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def encoder_files():
    """Set-up: the one download. With a pinned revision in the cache, no test asks the hub."""
    return locate_encoder()


@pytest.fixture(scope="session")
def selector():
    return Selector()


@pytest.fixture(scope="session")
def bedrock_server():
    with BedrockStandIn() as server:
        yield server


@pytest.fixture
def bedrock(bedrock_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", bedrock_server.url)
    bedrock_server.reset()
    return bedrock_server


@pytest.fixture
def openai_server():
    with OpenAIStandIn() as server:
        yield server


@pytest.fixture
def serve(selector, bedrock, monkeypatch):
    """Starts the app of `toolmask serve ARGUMENTS` on loopback, with one selector for all."""
    monkeypatch.setattr("toolmask.server.settings.Selector", lambda **_: selector)
    with ExitStack() as stack:
        yield lambda *arguments: stack.enter_context(running(*arguments))


@pytest.fixture(scope="session")
def ministack(bedrock_server, tmp_path_factory):
    """The emulator's URL. Its functions call the Bedrock stand-in."""
    folder = tmp_path_factory.mktemp("ministack")
    with run_ministack(folder, sys.executable, bedrock_server.url) as url:
        yield url
