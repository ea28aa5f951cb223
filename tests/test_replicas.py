"""The containers' own start command, twice over, on a real Valkey and emulated S3 and DynamoDB.

The zips are built for this machine, every address is on loopback, and neither chance nor a slow
machine may change a list. All else is the template's.
"""

import json
import shutil
import socket
import sys
import threading
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from string import Template
from urllib.parse import urlsplit

import boto3
import pytest

from tests.support.agents import PATIENCE, ConverseAgent, OpenAIAgent
from tests.support.emulator import create_table
from tests.support.environment import pointed_at
from tests.support.gateway import Clients
from tests.support.processes import free_port, server_process
from tests.support.sagemaker import ENDPOINT
from tests.support.samples import REFUND, REFUND_PLAN, UNRELATED
from tests.support.turns import CLOSING_TEXT, Turn
from tests.support.valkey_server import Valkey
from toolmask_cdk.bundle import Target, build

pytestmark = pytest.mark.system
ACCOUNT = "000000000000"


@dataclass
class Replica:
    clients: Clients
    process: object
    log: object

    def records(self):
        lines = (json.loads(line) for line in self.log.read_text().splitlines() if line[:1] == "{")
        return [line for line in lines if line.get("message") == "request"]


@pytest.fixture(scope="module")
def zips(tmp_path_factory):
    bundle, folder = build(Target.this_machine()), tmp_path_factory.mktemp("zips")
    parts = bundle.layer, bundle.function
    return [shutil.make_archive(folder / part.name, "zip", part) for part in parts]


@pytest.fixture
def cache(tmp_path):
    with Valkey(tmp_path, free_port()).running() as server:
        yield server


@pytest.fixture
def start(forms, zips, cache, ministack, bucket, bedrock, tmp_path):
    """Starts one more replica of a form."""
    names = {
        "GatewayCache": "127.0.0.1",
        "ModelsEndpoint": ENDPOINT,
        "Modelsusanthropicclaudehaiku55": "application-inference-profile/claude-haiku-5-5",
        "StorageArtifacts": bucket,
        "StorageSessions": create_table(ministack, ("id", "S"), ("step", "N")).name,
    }

    def replica(form):
        (python, *arguments), variables = forms(form).container()
        arguments = [argument.replace("${AWS::AccountId}", ACCOUNT) for argument in arguments]
        assets, *keys = arguments[-3:]
        s3 = boto3.resource("s3").Bucket(assets)
        s3.create()
        for key, file in zip(keys, zips, strict=True):
            s3.upload_file(file, key)
        env = {name: Template(value).safe_substitute(names) for name, value in variables.items()}
        assert (python, env["TOOLMASK_CACHE"]) == ("python3", "valkeys://127.0.0.1:6379")
        (folder := tmp_path / uuid.uuid4().hex).mkdir()
        url = f"http://127.0.0.1:{(port := free_port())}"
        env |= pointed_at(ministack) | {
            "AWS_XRAY_DAEMON_ADDRESS": f"127.0.0.1:{free_port()}",
            "SSL_CERT_FILE": cache.authority,
            "TMPDIR": folder,
            "TOOLMASK_CACHE": cache.url,
            "TOOLMASK_CONTROL": 0,
            "TOOLMASK_HOST": "127.0.0.1",
            "TOOLMASK_PORT": port,
            "TOOLMASK_SELECT_SECONDS": 120,
        }
        command, log = [sys.executable, *arguments], folder / "log"
        process = stack.enter_context(server_process(command, f"{url}/health", log, env, folder))
        return Replica(Clients(url), process, log)

    with ExitStack() as stack:
        yield replica


def refuses_connections(replica):
    for _ in range(10 * PATIENCE):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", urlsplit(replica.clients.url).port)):
                return True
        time.sleep(0.1)
    return False


@pytest.mark.parametrize("form", ["fargate-virginia", "eks-virginia"])
def test_two_replicas_share_a_session_and_outlive_a_stop_and_their_cache(
    start, form, cache, bedrock
):
    first, second = start(form), start(form)

    # A miss loads a tool, which the other replica can know only from the table.
    agent, bedrock.script = OpenAIAgent(first.clients), [UNRELATED, REFUND_PLAN[0]]
    assert agent.ask().names == [UNRELATED]
    loaded, written = set(bedrock.last.tool_names), cache.client.keys()
    assert len(bedrock.requests[0].tool_names) < len(bedrock.last.tool_names) < len(agent.tools)
    agent.client = second.clients.openai()
    assert agent.step().names == REFUND_PLAN[:1]
    assert (loaded <= set(bedrock.last.tool_names), agent.reason) == (True, "appended")
    assert cache.client.info()["keyspace_hits"] > 0  # The tools' own come from the table.
    held = repr([(key, cache.client.get(key)) for key in written])
    assert not any(word in held for word in ("48213", "refund", UNRELATED))
    assert all(0 < cache.client.ttl(key) <= 86_400 for key in written)

    cache.stop()
    for number, replica in enumerate([first, second] * 2):
        other = ConverseAgent(replica.clients, key="key", streams=number > 1)
        assert other.ask(f"{REFUND}, {number} times").text == CLOSING_TEXT
        assert replica.records()[-1]["cache_error"] == "ConnectionError"
    for record in first.records() + second.records():
        assert (record["status"], record.get("fallback")) == (200, None)

    stopped = threading.Event()

    def stop_midway(event):
        if "Later" in json.dumps(event):
            first.process.terminate()
            if refuses_connections(first):
                stopped.set()

    bedrock.script = [Turn(text="FirstLater", pause=stop_midway)]
    reply = OpenAIAgent(first.clients, streams=True).ask()
    assert (stopped.is_set(), reply.text, reply.finish) == (True, "FirstLater", "stop")
    first.process.wait(PATIENCE)
    assert agent.step().text == CLOSING_TEXT


def test_a_replica_starts_with_its_cache_down_and_takes_it_up_again(start, cache):
    cache.stop()
    replica = start("eks-virginia")
    assert OpenAIAgent(replica.clients).ask().text == CLOSING_TEXT
    assert replica.records()[-1]["cache_error"] == "ConnectionError"
    cache.start()
    for number in range(PATIENCE):
        OpenAIAgent(replica.clients).ask(f"{REFUND}, {number} times")
        if cache.client.dbsize():
            break
        time.sleep(1)
    assert cache.client.dbsize() > 0
    assert "cache_error" not in replica.records()[-1]


def test_the_shipped_packages_can_call_sagemaker(start, sagemaker):
    sagemaker.script = REFUND_PLAN[:1]
    agent = OpenAIAgent(start("fargate-tokyo").clients, streams=True, model="self-hosted")
    assert agent.run() == (REFUND_PLAN[:1], CLOSING_TEXT)
