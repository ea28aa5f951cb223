import json
import shutil
import socket
import sys

import pytest

from tests.support.agents import OpenAIAgent
from tests.support.environment import CLOSED_PORT_URL
from tests.support.gateway import Clients
from tests.support.processes import free_port, server_process, toolmask
from tests.support.samples import (
    CONVERSE_TOOLS,
    MCP_TOOLS,
    REFUND,
    REFUND_PLAN,
    TOOLS,
    TOOLS_FILE,
    UNRELATED,
    converse_exchange,
    user,
)

pytestmark = pytest.mark.slow

NO_HUB = {"HF_ENDPOINT": CLOSED_PORT_URL}
NO_CREDENTIALS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}


def error_line(*arguments, **options):
    result = toolmask(*arguments, check=False, **options)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    return line


def test_the_table_gives_the_ranking_and_the_saving_with_no_network(selector):
    result = toolmask("select", "--tools", TOOLS_FILE, "--top", 3, REFUND, env=NO_HUB)
    selection = selector.select(REFUND, TOOLS)
    lines = result.stdout.splitlines()
    assert [line.split()[1] for line in lines[1:4]] == [name for name, _ in selection.ranking[:3]]
    assert f"Showing {len(selection.tools)} of 110 tools" in result.stdout
    assert f"{selection.tokens_offered - selection.tokens_shown:,} of" in lines[-1]
    assert result.stderr == ""


def test_json_output_from_a_whole_request_on_standard_input(selector):
    messages = [user([{"text": REFUND}]), *converse_exchange("search_orders")]
    request = json.dumps({"system": [{"text": f"End with {UNRELATED}"}], "messages": messages})
    env = {"TOOLMASK_TOOLS": TOOLS_FILE, "TOOLMASK_JSON": "1"}
    answer = json.loads(toolmask("select", "--messages", "-", env=env, input=request).stdout)
    expected = selector.select(
        [{"role": "system", "content": f"End with {UNRELATED}"}, *messages], TOOLS
    )
    assert (answer["tools"], answer["reason"]) == (expected.tools, "shortlist")
    assert answer["ranking"] == [list(pair) for pair in expected.ranking]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    path = tmp_path / "tools.json"
    path.write_text(json.dumps({"tools": MCP_TOOLS[:5]}, indent=1), encoding, newline="\r\n")
    answer = json.loads(toolmask("select", "--json", "--tools", path, REFUND).stdout)
    assert answer["tools"] == MCP_TOOLS[:5]


@pytest.mark.parametrize(
    ("tools", "messages", "cause"),
    [
        ('[{"name": "a",}]', '"Hello"', "tools.json is not valid JSON: "),
        (json.dumps(CONVERSE_TOOLS[:1] * 2), '"Hello"', "duplicate tool name 'search_orders'"),
        ("[]", "[]", "no messages"),
        ("[]", '[{"role": "robot"}]', "unknown role 'robot'"),
        ("[]", "[" * 100_000, "messages.json is nested deeper"),
    ],
    ids=["malformed", "duplicate", "no-messages", "role", "nesting"],
)
def test_bad_input_gets_one_line(tmp_path, tools, messages, cause):
    (tmp_path / "tools.json").write_text(tools)
    (tmp_path / "messages.json").write_text(messages)
    files = "--tools", "tools.json", "--messages", "messages.json"
    assert cause in error_line("select", *files, cwd=tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["select", "--tools", TOOLS_FILE], "no messages"),
        (["select", "--tools", "absent.json", "Hello"], "'absent.json': No such file"),
        (["serve", "--policy", "cheap"], "'every-step', 'observe'"),
        (["serve", "--upstream", "localhost:8080"], "--upstream must be"),
        (["serve", "--keys", "short"], "16 characters"),
    ],
)
def test_bad_options_get_one_line(arguments, cause):
    assert cause in error_line(*arguments)


def test_a_table_without_credentials_gets_one_line():
    assert "no AWS credentials" in error_line("serve", "--table", "t", env=NO_CREDENTIALS)


def test_a_port_in_use_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in error_line("serve", "--port", taken.getsockname()[1])


def test_no_network_for_the_first_download_gets_one_line(tmp_path):
    env = NO_HUB | {"HF_HUB_CACHE": tmp_path}
    line = error_line("select", "--tools", TOOLS_FILE, REFUND, env=env)
    assert "cannot download the encoder" in line
    assert "TOOLMASK_ENCODER_DIR" in line


def test_an_encoder_folder_replaces_the_download_and_is_checked(tmp_path, encoder_files):
    arguments = "select", "--tools", TOOLS_FILE, "--encoder-dir", tmp_path, REFUND
    env = NO_HUB | {"HF_HUB_CACHE": tmp_path / "empty"}
    shutil.copyfile(encoder_files.model, tmp_path / "model_quantized.onnx")
    assert "lacks tokenizer.json" in error_line(*arguments, env=env)
    (tmp_path / "tokenizer.json").write_text("{}")
    assert "does not match its pinned checksum" in error_line(*arguments, env=env)
    shutil.copyfile(encoder_files.tokenizer, tmp_path / "tokenizer.json")
    assert "create_refund" in toolmask(*arguments, env=env).stdout


def test_serve_is_set_up_by_variables_and_logs_a_line_a_request(openai_server, tmp_path):
    port, log = free_port(), tmp_path / "log"
    clients = Clients(f"http://127.0.0.1:{port}")
    env = NO_CREDENTIALS | {
        "TOOLMASK_PORT": port,
        "TOOLMASK_POLICY": "every-step",
        "TOOLMASK_SELECT_SECONDS": 120,
        "TOOLMASK_UPSTREAM": f"{openai_server.url}/v1",
    }
    openai_server.script = list(REFUND_PLAN)
    command = [sys.executable, "-m", "toolmask", "serve"]
    with server_process(command, f"{clients.url}/health", log, env):
        assert OpenAIAgent(clients, key="sk-private").run()[0] == REFUND_PLAN
    greeting, *lines = log.read_text().splitlines()
    assert clients.url in greeting
    shown = [len(request.tool_names) for request in openai_server.requests]
    assert [json.loads(line)["shown"] for line in lines] == shown
    assert max(shown[: len(REFUND_PLAN)]) < len(TOOLS)
    assert "private" not in log.read_text()
    assert "order 48213" not in log.read_text()
