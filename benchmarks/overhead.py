"""The time that the gateway adds with 128 tools, beside the LiteLLM proxy with no selection."""

import json
import os
import random
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import click
import httpx2

from benchmarks.data import data_argument
from benchmarks.loopback import (
    conversations,
    gateway_process,
    model_calls,
    scratch_folder,
    tools_of,
)
from benchmarks.scoring import print_table
from tests.support.processes import free_port, run, server_process
from tests.support.samples import MODEL
from tests.support.standins import BedrockStandIn, OpenAIStandIn
from tests.support.translating import converse_request
from toolmask.core.json_data import Json

LITELLM = "litellm[proxy]==1.108.22"
_KEY = "sk-a-key-for-this-benchmark-alone"
_WARM_UP = 30


@contextmanager
def litellm_proxy(folder: Path, openai_url: str, bedrock_url: str) -> Iterator[str]:
    """In an environment of its own, since its pins conflict with ours."""
    run("uv", "venv", "--quiet", "--python", sys.executable, folder / "venv")
    run("uv", "pip", "install", "--quiet", "--python", folder / "venv", LITELLM, cwd=folder)
    targets = {
        "local": {"model": "openai/local", "api_base": f"{openai_url}/v1", "api_key": "unused"},
        MODEL: {"model": f"bedrock/converse/{MODEL}", "aws_bedrock_runtime_endpoint": bedrock_url},
    }
    # Its bundled table of models may not know that this one takes tools.
    known = {"allowed_openai_params": ["tools"]}
    models = [{"model_name": name, "litellm_params": p | known} for name, p in targets.items()]
    config = {"model_list": models, "general_settings": {"master_key": _KEY}}
    (folder / "config.yaml").write_text(json.dumps(config))
    port = free_port()
    command = [folder / "venv/bin/litellm", "--config", "config.yaml", "--host", "127.0.0.1"]
    offline = (
        "MODEL_COST_MAP",
        "ANTHROPIC_BETA_HEADERS",
        "BLOG_POSTS",
        "POLICY_TEMPLATES",
        "AUTOROUTER_PRESETS",
    )
    env = {f"LITELLM_LOCAL_{name}": "True" for name in offline} | {"LITELLM_LOG": "ERROR"}
    url = f"http://127.0.0.1:{port}"
    with server_process(
        [*command, "--port", port], f"{url}/health/liveliness", folder / "log", env, folder
    ):
        yield url


def timings(
    requests: list[Json], model: str, direct: str, proxies: dict[str, str]
) -> dict[str, list[float]]:
    """Each request goes to every target in a shuffled order, so that noise falls on all alike."""
    times, shuffle = defaultdict(list), random.Random(0).shuffle
    headers = {"authorization": f"Bearer {_KEY}", "content-type": "application/json"}
    with httpx2.Client(timeout=120, headers=headers) as http:
        for request in requests:
            body = own = request | {"model": model}
            if model == MODEL:
                own = converse_request(body, model)
            targets = [(name, f"{url}/v1/chat/completions", body) for name, url in proxies.items()]
            targets.append(("direct", direct, own))
            shuffle(targets)
            for name, url, sent in targets:
                content = json.dumps(sent).encode()
                time.sleep(0.03)  # What a proxy does after answering is not the next one's time.
                started = time.perf_counter()
                http.post(url, content=content).raise_for_status()
                times[name].append((time.perf_counter() - started) * 1000)
    return times


@click.command(help=__doc__)
@data_argument
def main(data: Path) -> None:
    folder, rows = data / "bfcl-multi-turn", []
    tools = tools_of(folder)
    requests = [
        {"messages": messages[:position], "tools": tools}
        for messages in conversations(folder)
        for position in model_calls(messages)
    ]
    every = range(_WARM_UP, len(requests))
    kinds = {
        "every step": list(every),
        "new messages": [i for i in every if requests[i]["messages"][-1]["role"] == "user"],
    }
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        local, bedrock = stack.enter_context(OpenAIStandIn()), stack.enter_context(BedrockStandIn())
        for stand_in in (local, bedrock):
            stand_in.strict, stand_in.requests = False, deque(maxlen=2)
        os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = bedrock.url
        peer = stack.enter_context(litellm_proxy(scratch, local.url, bedrock.url))
        cases = [
            ("OpenAI-compatible", "local", local.url, f"{local.url}/v1/chat/completions"),
            ("Bedrock", MODEL, "bedrock", f"{bedrock.url}/model/{MODEL}/converse"),
        ]
        for title, model, upstream, direct in cases:
            with gateway_process(scratch, "--upstream", upstream, "--keys", _KEY) as (url, *_):
                times = timings(requests, model, direct, {"ours": url, "peer": peer})
            for kind, chosen in kinds.items():
                ours, theirs = (
                    median(times[name][i] - times["direct"][i] for i in chosen)
                    for name in ("ours", "peer")
                )
                rows.append(
                    [title, kind, f"{ours:.1f} ms", f"{theirs:.1f} ms", f"{ours / theirs:.2f}"]
                )
    print_table(["Upstream", "Steps", "toolmask adds", "LiteLLM adds", "Ratio"], rows)


if __name__ == "__main__":
    main()
