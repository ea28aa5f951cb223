"""Requests a second for one core of a container, beside a proxy that only passes them on."""

import json
import os
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import click
import httpx2

from benchmarks.data import data_argument
from benchmarks.loopback import (
    Table,
    bare_proxy,
    conversations,
    gateway_process,
    model_calls,
    scratch_folder,
    tools_of,
)
from benchmarks.scoring import print_table
from tests.support.processes import free_port, toolmask
from tests.support.samples import MODEL
from tests.support.standins import BedrockStandIn
from tests.support.translating import converse_request
from tests.support.turns import Turn
from tests.support.valkey_server import Valkey
from toolmask.core.json_data import Json

_CONNECTIONS, _WARM_UP = 16, 30
_CASES = ("empty", "auto"), ("empty", "append"), ("filled by another replica", "append")
_ANSWER = "word " * 50  # The stand-in streams it in 50 events.


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def rates(url: str, pid: int, logs: list[list[bytes]]) -> tuple[float, float]:
    """Requests for each second of the server's processor time, and of the clock."""

    def replay(bodies: list[bytes]) -> None:
        for body in bodies:
            http.post(url, content=body).raise_for_status()

    with httpx2.Client(timeout=120) as http, ThreadPoolExecutor(_CONNECTIONS) as pool:
        for bodies in logs[:_WARM_UP]:
            replay(bodies)
        used, started = processor_seconds(pid), time.perf_counter()
        list(pool.map(replay, logs[_WARM_UP:]))
        count = sum(map(len, logs[_WARM_UP:]))
        return count / (processor_seconds(pid) - used), count / (time.perf_counter() - started)


def requests_of(messages: list[Json], tools: list[Json]) -> list[bytes]:
    chats = ({"messages": messages[:end], "tools": tools} for end in model_calls(messages))
    return [json.dumps(converse_request(chat, MODEL)).encode() for chat in chats]


@click.command(help=__doc__)
@data_argument
def main(data: Path) -> None:
    folder, rows = data / "bfcl-multi-turn", []
    tools = tools_of(folder)
    replayed = conversations(folder, "train")[:_WARM_UP] + conversations(folder)
    logs = [requests_of(messages, tools) for messages in replayed]
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        model, table = stack.enter_context(BedrockStandIn()), stack.enter_context(Table())
        model.strict, model.requests = False, deque(maxlen=1)
        model.respond = lambda received: Turn(text=_ANSWER)
        cache = stack.enter_context(Valkey(scratch, free_port()).running())
        os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = model.url
        os.environ["AWS_ENDPOINT_URL_DYNAMODB"] = table.url
        os.environ["SSL_CERT_FILE"] = str(cache.authority)
        artifact = scratch / "artifact"
        toolmask(
            "train", folder / "train.jsonl.gz", "--tools", folder / "tools.json", "--out", artifact
        )
        options = "--artifact", str(artifact), "--table", "steps", "--cloudwatch", "benchmark"
        for title, operation in (("Whole", "converse"), ("Streamed", "converse-stream")):
            path = f"/model/{MODEL}/{operation}"
            with bare_proxy(scratch, model.url) as (url, pid):
                floor, _ = rates(url + path, pid, logs)
            for state, loading in _CASES:
                if state == "empty":
                    cache.client.flushall()
                table.items.clear()
                with gateway_process(
                    scratch, *options, "--cache", cache.url, "--loading", loading
                ) as (url, pid, log):
                    per_core, reached = rates(url + path, pid, logs)
                lines = [line for line in log.read_text().splitlines() if '"route"' in line]
                timed = lines[sum(map(len, logs[:_WARM_UP])) :]
                ranked = f"{sum('select_ms' in line for line in timed) / len(timed):.0%}"
                figures = (f"{rate:.0f}" for rate in (per_core, reached, floor))
                rows.append([title, loading, state, ranked, *figures, f"{floor / per_core:.1f}"])
    rate_columns = "A core", "Reached", "Bare proxy, a core", "Times its processor time"
    print_table(["Answers", "Loading", "Valkey", "Ranked", *rate_columns], rows)


if __name__ == "__main__":
    main()
