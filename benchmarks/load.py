"""10,000 requests over 32 connections, with slow streams, throttling and a faulty store."""

import json
import os
import random
import re
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import openai
from botocore.exceptions import ClientError

from benchmarks.loopback import Table, gateway_process, scratch_folder
from benchmarks.scoring import print_table
from tests.support.agents import RESULT, ConverseAgent, OpenAIAgent
from tests.support.gateway import Clients
from tests.support.samples import REFUND, REFUND_PLAN, UNRELATED
from tests.support.standins import BedrockStandIn, aws_error, throttled
from tests.support.turns import Turn
from toolmask.core.json_data import Json

CONNECTIONS = 32
_THROTTLED, _SLOW_STREAMS, _MISSES, _FAILED_STORE, _SLOW_STORE = 0.1, 0.05, 0.05, 0.03, 0.005
_MARKS, _TAG = 10, r"case \d+"
# A busy catalog would be sent whole, so these keep masking and recovery in the run.
_LOADING = {"append": ("--loading", "append"), "replace": ("--max-tools", "40")}


class FaultyTable(Table):
    def answer(self, path: str, headers: Json, body: Json, connection: object) -> Any:
        if (chance := random.random()) < _FAILED_STORE:
            return aws_error(500, "InternalServerError", "Injected")
        time.sleep(3 * (chance > 1 - _SLOW_STORE))
        return super().answer(path, headers, body, connection)


def respond(received: Any) -> Any:
    """Echoes the session's tag, in the text and in the arguments."""
    if random.random() < _THROTTLED:
        return throttled()
    messages = received.body["messages"]
    (tag,) = re.findall(_TAG, str(messages[0]))
    step = str(messages).count(RESULT)
    name = UNRELATED if random.Random(f"{tag} {step}").random() < _MISSES else REFUND_PLAN[step % 3]
    slow = 0.2 * (random.random() < _SLOW_STREAMS)
    calls = [(name, {"tag": tag})] if step < len(REFUND_PLAN) else []
    return Turn(calls, tag, pause=lambda _: time.sleep(slow))


def resident_mib(pid: int) -> float:
    (kib,) = re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) / 1024


def converse_with(agent: Any, numbers: range, pid: int, memory: dict[int, float]) -> Counter[str]:
    outcomes, tag = Counter[str](), ""
    for number in numbers:
        if number in memory:
            memory[number] = resident_mib(pid)
        if not agent.messages:
            tag = f"case {number}"
            agent.hear(f"{REFUND}, for {tag}")
        try:
            reply = agent.step()
        except (openai.APIError, ClientError) as error:
            outcomes["throttled" if "Slow down" in str(error) else f"failed: {error}"] += 1
            continue
        # After a search, an answer has the text of each of its model calls.
        tags = {
            *re.findall(_TAG, reply.text),
            *(fields["tag"] for _, fields in reply.calls),
        }
        outcomes["answered" if tags == {tag} and tag in reply.text else "mixed"] += 1
        if not reply.calls:
            agent.messages = []
    return outcomes


@click.command(help=__doc__)
@click.option("--requests", default=10_000, show_default=True)
@click.option("--loading", type=click.Choice([*_LOADING]), default="append", show_default=True)
def main(requests: int, loading: str) -> None:
    memory = dict.fromkeys(range(requests // _MARKS - 1, requests, requests // _MARKS), 0.0)
    with scratch_folder() as scratch, BedrockStandIn() as model, FaultyTable() as table:
        model.strict, model.respond, model.requests = False, respond, deque(maxlen=1)
        os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = model.url
        os.environ["AWS_ENDPOINT_URL_DYNAMODB"] = table.url
        with gateway_process(scratch, "--table", "steps", *_LOADING[loading]) as (url, pid, log):
            kinds = [
                (k, streams) for k in (OpenAIAgent, ConverseAgent) for streams in (False, True)
            ]
            agents = [
                kind(Clients(url), streams=streams, key=f"key {number}")
                for number, (kind, streams) in enumerate(kinds * (CONNECTIONS // len(kinds)))
            ]
            with ThreadPoolExecutor(CONNECTIONS) as pool:
                runs = [
                    pool.submit(converse_with, agent, range(n, requests, CONNECTIONS), pid, memory)
                    for n, agent in enumerate(agents)
                ]
                outcomes = sum((run.result() for run in runs), Counter[str]())
        records = [json.loads(line) for line in log.read_text().splitlines() if line[:1] == "{"]
    counts = {"mixed": 0, **outcomes}
    counts["status 5xx"] = sum(record["status"] >= 500 for record in records)
    counts["met a store fault"] = sum("store_error" in record for record in records)
    counts["appended to"] = sum("carrier" in record for record in records)
    counts["recovered from a miss"] = sum("recoveries" in record for record in records)
    print_table(["Requests", "Count"], ([name, f"{count:,}"] for name, count in counts.items()))
    first = next(iter(memory.values()))
    print_table(
        ["After requests", "Memory", "Ratio to the first"],
        ([f"{n + 1:,}", f"{mib:.0f} MiB", f"{mib / first:.2f}"] for n, mib in memory.items()),
    )


if __name__ == "__main__":
    main()
