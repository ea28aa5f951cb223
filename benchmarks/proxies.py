"""The peers' proxies, each in an environment of its own, with nothing reported or updated."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.processes import free_port, run, server_process

KEY = "sk-a-key-for-this-benchmark-alone"
_PINS = {"litellm": "litellm[proxy]==1.108.22", "headroom": "headroom-ai[proxy]==0.42.0"}
_LITELLM_TABLES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
    "AUTOROUTER_PRESETS",
)


def install_peers(folder: Path) -> None:
    for name, pin in _PINS.items():
        if not (folder / name / "bin" / name).exists():
            run("uv", "venv", "--quiet", "--clear", "--python", sys.executable, folder / name)
            run("uv", "pip", "install", "--quiet", "--python", folder / name, pin, cwd=folder)


@contextmanager
def litellm(peers: Path, scratch: Path, upstream: str, model: str) -> Iterator[str]:
    target = {"model": f"anthropic/{model}", "api_base": upstream, "api_key": "unused"}
    config = {
        "model_list": [{"model_name": model, "litellm_params": target}],
        "general_settings": {"master_key": KEY},
    }
    (scratch / "config.yaml").write_text(json.dumps(config))
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [
        peers.resolve() / "litellm/bin/litellm",
        "--config",
        "config.yaml",
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    env = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_TABLES} | {"LITELLM_LOG": "ERROR"}
    with server_process(command, f"{url}/health/liveliness", scratch / "litellm.log", env, scratch):
        yield url


@contextmanager
def headroom(peers: Path, scratch: Path, upstream: str, model: str) -> Iterator[str]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [
        peers.resolve() / "headroom/bin/headroom",
        "proxy",
        "--port",
        port,
        "--anthropic-api-url",
        upstream,
    ]
    command += ["--no-telemetry", "--no-cache", "--no-rate-limit", "--no-subscription-tracking"]
    env = {
        "HEADROOM_OFFLINE": "1",
        "HEADROOM_UPDATE_CHECK": "off",
        "HF_HUB_OFFLINE": "1",
        "HOME": scratch,
    }
    with server_process(command, f"{url}/livez", scratch / "headroom.log", env, scratch):
        yield url
