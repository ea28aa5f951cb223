"""The edge tier on an emulated Jetson, and in front of a real model."""

import json
import sys

import pytest

from benchmarks.loopback import gateway_process
from benchmarks.smollm import SMOLLM2, llama_server, model_file
from tests.support.gateway import Clients
from tests.support.logs import shop_log, write_lines
from tests.support.processes import ROOT, run
from tests.support.samples import MODEL, TOOLS, TOOLS_FILE, function, user
from toolmask.core.errors import Fault, RequestError
from toolmask.upstreams.services import connect
from toolmask.upstreams.text_model import UpstreamTextModel

pytestmark = pytest.mark.system

LLAMA = ROOT / "build/llama/bin"
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Oslo", "Lima"]}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = function("get_weather", "Get the weather in a city.", parameters=CITY)
CATALOG = [*TOOLS, WEATHER]
SERVER = "--chat-template-kwargs", '{"must_call": true}', "--temp", "0", "--ctx-size", "2048"
REQUEST = "What is the weather in Oslo?"
FORCED = {
    "tool_choice": "required",
    "parallel_tool_calls": False,
    # This model was never taught to call tools, and needs a push toward a call's first token.
    "logit_bias": {'{"': 15},
}


def test_the_bundle_installs_with_no_network_and_selects_as_on_x86(artifacts, tmp_path):
    log = write_lines(tmp_path / "log.jsonl", shop_log(range(1000, 1030)))
    command = sys.executable, "-m", "benchmarks.edge_parity", artifacts("fused"), log, TOOLS_FILE
    same = json.loads(run(*command).stdout)
    assert same["steps"] == 50
    assert same["same tight list"] >= 49, same
    # A last bit's difference can move a tool that lies at a shortlist's threshold, but no other.
    assert same["tools on only one shortlist"] <= 3, same


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    assert LLAMA.is_dir(), "run .ci/install-llama first"
    folder, model = tmp_path_factory.mktemp("llama"), model_file(SMOLLM2, "Q8_0", LLAMA)
    with llama_server(LLAMA, SMOLLM2, model, folder / "log", *SERVER) as url:
        serving = "--edge", "--upstream", url, "--aliases", f"*={model.stem}", "--max-tools", "3"
        with gateway_process(folder, *serving) as (address, _, _):
            yield Clients(address), url


@pytest.mark.parametrize("streams", [False, True])
def test_the_openai_client_gets_a_well_formed_call_from_llama_cpp(gateway, streams):
    completions = gateway[0].openai().chat.completions
    request = {"model": "any", "messages": [user(REQUEST)], "tools": CATALOG, "max_tokens": 64}
    if streams:
        with completions.stream(**request, **FORCED) as stream:
            reply = stream.get_final_completion()
    else:
        reply = completions.create(**request, **FORCED)
    (call,) = reply.choices[0].message.tool_calls
    assert (reply.choices[0].finish_reason, call.function.name) == ("tool_calls", "get_weather")
    assert json.loads(call.function.arguments)["city"] in CITY["properties"]["city"]["enum"]


def test_an_agent_written_for_bedrock_gets_its_answer(gateway):
    messages, limit = [user([{"text": "What is the capital of France?"}])], {"maxTokens": 12}
    reply = gateway[0].boto3().converse(modelId=MODEL, messages=messages, inferenceConfig=limit)
    assert "Paris" in reply["output"]["message"]["content"][0]["text"]


def test_llama_cpp_refuses_a_long_prompt_in_words_that_the_gateway_knows(gateway):
    with pytest.raises(RequestError) as refused:
        UpstreamTextModel(connect(gateway[1]), "any")("7" * 3000)
    assert refused.value.fault is Fault.TOO_LONG
