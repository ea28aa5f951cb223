"""The layer and function that `cdk synth` ships, on an emulated Graviton with Lambda's /sys."""

import json

import pytest

from tests.support.agents import ConverseAgent, OpenAIAgent, until_seen
from tests.support.arm64 import emulated_python
from tests.support.assembly import synth
from tests.support.gateway import Clients
from tests.support.processes import free_port, run, server_process
from tests.support.samples import REFUND, REFUND_PLAN, TOOLS, UNRELATED
from tests.support.turns import Turn
from toolmask_cdk.bundle import LAMBDA_PYTHON, MAX_MIB, Bundle

pytestmark = pytest.mark.system

REQUEST = {"messages": REFUND, "tools": TOOLS}
# Lambda has no /sys/devices/system/cpu/{possible,present}, which has crashed onnxruntime.
HIDE_CPU_FILES = [
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    'mount -t tmpfs none /sys/devices/system/cpu && exec "$@"',
    "sh",
]
CALL_HANDLER = """
import json, os, platform, sys
from handler import handler
assert platform.machine() == "aarch64" and not os.listdir("/sys/devices/system/cpu")
print(json.dumps(handler(json.load(sys.stdin), None)))
"""


@pytest.fixture(scope="module")
def assembly(tmp_path_factory):
    return synth(tmp_path_factory.mktemp("assembly"), "us-east-1")


@pytest.fixture(scope="module")
def bundle(assembly):
    (layer,) = assembly.resources("Lambda::LayerVersion")
    return Bundle(assembly.asset(layer), assembly.asset(assembly.gateway))


@pytest.fixture
def lambda_environment(assembly, bundle, tmp_path):
    """Its `python3` is ARM64's, sees no packages but the layer's, and has no model cache."""
    interpreter = f"python/bin/python{LAMBDA_PYTHON}"
    emulated_python(tmp_path / "python3", interpreter, "neoverse-n1", "-S", "-B")
    variables = assembly.gateway["Properties"]["Environment"]["Variables"]
    return variables | {
        "AWS_XRAY_DAEMON_ADDRESS": "127.0.0.1:1",
        "TOOLMASK_ALIASES": None,
        "TOOLMASK_RELEASES": None,
        "HOME": tmp_path,
        "LAMBDA_TASK_ROOT": bundle.function,
        "PATH": f"{tmp_path}:/usr/bin:/bin",
        "PYTHONPATH": bundle.layer / "python",
        "TOOLMASK_TABLE": "sessions",
        # Emulation is many times slower than the time budget allows for.
        "TOOLMASK_SELECT_SECONDS": 600,
    }


def assert_like_native(answer, selector):
    native = selector.select(REFUND, TOOLS)
    shown = {tool["function"]["name"] for tool in answer["tools"]}
    assert answer["reason"] == "shortlist"
    assert shown >= set(REFUND_PLAN)
    # int8 arithmetic differs a little between processors.
    assert len(shown ^ set(native.names)) <= 3
    assert dict(answer["ranking"]) == pytest.approx(dict(native.ranking), abs=0.02)


def test_the_start_script_selects_and_streams(
    bundle, lambda_environment, selector, bedrock, tmp_path
):
    port = free_port()
    clients = Clients(f"http://127.0.0.1:{port}")
    env = lambda_environment | {"AWS_LWA_PORT": port, "TOOLMASK_POLICY": "every-step"}
    ready = clients.url + env["AWS_LWA_READINESS_CHECK_PATH"]
    command = [*HIDE_CPU_FILES, bundle.function / "run.sh"]
    with server_process(command, ready, tmp_path / "log", env, cwd=tmp_path):
        assert_like_native(clients.post("/v1/select", REQUEST).json(), selector)
        for kind in (OpenAIAgent, ConverseAgent):
            agent = kind(clients, streams=True)
            pause, in_time = until_seen(agent, "First")
            # Guessed arguments, so that the bundle's schema check runs too.
            bedrock.script = [Turn([UNRELATED], "FirstLater", blind=True, pause=pause), UNRELATED]
            assert (agent.ask().names, in_time) == ([UNRELATED], [True])
            assert UNRELATED in bedrock.last.tool_names


def test_the_plain_handler_answers_a_select_event(bundle, lambda_environment, selector):
    event = {
        "resource": "/{proxy+}",
        "path": "/v1/select",
        "httpMethod": "POST",
        "requestContext": {},
        "body": json.dumps(REQUEST),
    }
    command = [*HIDE_CPU_FILES, "python3", "-c", CALL_HANDLER]
    result = run(*command, env=lambda_environment, cwd=bundle.function, input=json.dumps(event))
    response = json.loads(result.stdout.splitlines()[-1])
    assert response["statusCode"] == 200
    assert_like_native(json.loads(response["body"]), selector)


def test_the_shipped_bundle_is_under_the_limit(bundle):
    assert 100 < bundle.mib < MAX_MIB == 200
