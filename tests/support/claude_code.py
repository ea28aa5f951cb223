"""Runs Claude Code against a gateway and a stand-in, all in this process's network namespace.

Arguments: `anthropic` or `bedrock`, who loads tools (`claude` or `gateway`), and a folder.
 It writes `report.json` there.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from tests.support.gateway import running
from tests.support.processes import ROOT
from tests.support.samples import MODEL, REFUND
from tests.support.standins import AnthropicStandIn, BedrockStandIn
from tests.support.turns import Turn

CLAUDE = ROOT / "build/claude-code/claude_agent_sdk/_bundled/claude"
KEY = "a-key-of-16-characters"
CALLS = [
    ("mcp__shop__search_orders", {"query": "48213"}),
    ("mcp__shop__set_feature_flag", {"key": "beta", "environment": "staging", "enabled": True}),
]
_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_SET_FLAGS, _UP = 0x8914, 1


def bring_up_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def claude(form, loader, url, home):
    if form == "anthropic":
        own = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_MODEL": "claude-haiku-5-5",
        }
    else:
        own = {
            "CLAUDE_CODE_USE_BEDROCK": "1",
            "ANTHROPIC_BEDROCK_BASE_URL": url,
            "AWS_REGION": "us-east-1",
        }
        own |= {"AWS_BEARER_TOKEN_BEDROCK": KEY, "ANTHROPIC_MODEL": MODEL}
    own |= {"ENABLE_TOOL_SEARCH": "false"} if loader == "gateway" else {}
    shop = {
        "command": sys.executable,
        "args": ["-m", "tests.support.mcp_server"],
        "env": {"PYTHONPATH": str(ROOT)},
    }
    options = [
        "--mcp-config",
        json.dumps({"mcpServers": {"shop": shop}}),
        "--allowedTools",
        "mcp__shop",
    ]
    options += ["--settings", '{"skipWebFetchPreflight": true}', "--max-turns", "6"]
    return subprocess.run(
        [CLAUDE, "-p", REFUND, *options],
        env=_QUIET | own | {"HOME": str(home)},
        cwd=home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )


def main(form, loader, folder):
    def respond(received):
        done = sum(f"{name.rpartition('__')[2]} ran" in str(received.body) for name, _ in CALLS)
        if "ToolSearch" in received.tool_names and CALLS[0][0] not in received.tool_names:
            return Turn(
                [("ToolSearch", {"query": f"select:{','.join(dict(CALLS))}", "max_results": 5})]
            )
        return Turn(CALLS[done : done + 1] if received.tool_names else [])

    bring_up_loopback()
    (home := folder / "home").mkdir()
    with AnthropicStandIn() if form == "anthropic" else BedrockStandIn() as model:
        model.thinks, model.respond, model.betas = True, respond, None
        os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = model.url
        upstream = f"anthropic:{model.url}" if form == "anthropic" else "bedrock"
        options = "--upstream", upstream, "--keys", KEY, "--control", "0", "--select-seconds", "120"
        with running(*options, "--loading", "append") as gateway:
            result = claude(form, loader, gateway.url, home)
    report = {
        "output": result.stdout + result.stderr,
        "refusals": model.refusals,
        "dropped": model.dropped,
        "shown": [request.tool_names for request in model.requests],
        "last": model.last.body if model.requests else None,
    }
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:3], Path(sys.argv[3]))
