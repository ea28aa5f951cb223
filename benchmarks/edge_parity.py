"""Installs a bundle with no network under qemu-aarch64, and compares its lists with x86's."""

import fcntl
import json
import socket
import struct
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import click
import httpx2

from benchmarks.loopback import gateway_process, scratch_folder
from tests.support.arm64 import emulated_python
from tests.support.processes import run, server_process, toolmask
from tests.support.standins import OpenAIStandIn
from toolmask.core.json_data import Json
from toolmask.evaluation.questions import questions
from toolmask.logs.reader import read_logs

# Linux shows the host's processors there, which onnxruntime would take for ARM's.
_NO_NETWORK_OR_CPU_FILES = (
    *("unshare", "--map-root-user", "--net", "--mount", "sh", "-c"),
    'mount -t tmpfs none /sys/devices/system/cpu && exec "$@"',
    "sh",
)
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def compare(folder: Path, requests: list[Json]) -> dict[str, int]:
    """How many requests got the same list. To be run in a network namespace of its own."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise click.ClickException("there is a network")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    python = emulated_python(folder / "python3", "jetson/bin/python3.12", "cortex-a76")
    bundle, prefix = folder / "toolmask-edge", folder / "opt"
    bare = {"PATH": "/usr/bin:/bin", "HOME": folder, "PYTHON": python, "PYTHONPATH": None}
    with OpenAIStandIn() as model, ExitStack() as servers:
        options = "--prefix", prefix, "--no-service", "--upstream", model.url, "--port", 8000
        run(bundle / "install.sh", *options, env=bare, cwd=folder)
        command, arm = [prefix / "current/toolmask", "serve"], "http://127.0.0.1:8000"
        servers.enter_context(
            server_process(command, f"{arm}/health", folder / "log", bare, folder)
        )
        native = "--edge", "--artifact", str(bundle / "artifact"), "--upstream", model.url
        x86 = servers.enter_context(gateway_process(folder, *native))[0]

        def lists(url: str, request: Json) -> tuple[set[str], set[str]]:
            chosen = httpx2.post(f"{url}/v1/select", json=request, timeout=600).json()["tools"]
            body = request | {"model": "local"}
            httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=600).raise_for_status()
            return set(map(json.dumps, chosen)), set(model.last.tool_names)

        pairs = [(lists(arm, request), lists(x86, request)) for request in requests]
    return {
        "steps": len(pairs),
        "same shortlist": sum(ours[0] == theirs[0] for ours, theirs in pairs),
        "tools shortlisted": sum(len(theirs[0]) for _, theirs in pairs),
        "tools on only one shortlist": sum(len(ours[0] ^ theirs[0]) for ours, theirs in pairs),
        "same tight list": sum(ours[1] == theirs[1] for ours, theirs in pairs),
    }


@click.command(help=__doc__)
@click.argument("artifact")
@click.argument("log")
@click.argument("tools", type=click.Path(path_type=Path))
@click.option("--steps", default=50)
@click.option("--inside", type=click.Path(path_type=Path), hidden=True)
def main(artifact: str, log: str, tools: Path, steps: int, inside: Path | None) -> None:
    if inside:
        logs = read_logs([log], click.echo).conversations
        asked = questions(logs, json.loads(tools.read_bytes()), steps, seed=0)
        click.echo(json.dumps(compare(inside, [question.body() for question in asked])))
        return
    with scratch_folder() as folder:
        archive = folder / "edge.tar.gz"
        toolmask("edge", "build", "--artifact", artifact, "--out", archive, "--python", "3.12")
        with tarfile.open(archive) as packed:
            packed.extractall(folder, filter="tar")
        again = sys.executable, "-m", "benchmarks.edge_parity", *sys.argv[1:], "--inside", folder
        click.echo(run(*_NO_NETWORK_OR_CPU_FILES, *again).stdout, nl=False)


if __name__ == "__main__":
    main()
