"""The bill under `cheapest`: test splits replayed through the gateway to a billing stand-in."""

import os
import random
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import click
import httpx2

from benchmarks.data import SETS, data_argument
from benchmarks.loopback import conversations, model_calls, scratch_folder, tools_of
from benchmarks.scoring import print_table
from tests.support.gateway import Clock, running
from tests.support.logs import invoke
from tests.support.prompt_cache import PromptCache
from tests.support.standins import BedrockStandIn
from tests.support.translating import converse_request
from tests.support.turns import Turn
from toolmask.core.json_data import Json
from toolmask.core.model import CacheDepth
from toolmask.evaluation.bill import PAUSES, SECONDS_PER_CALL

_SAMPLE = 100
_FILLER = "The quarterly figures were reviewed. "


@dataclass(frozen=True)
class Scenario:
    model: str = "us.anthropic.claude-haiku-5-5"
    read: float = 0.1
    minimum: int = 512
    trained: bool = True
    system_tokens: int = 0
    history_tokens: int = 0
    result_tokens: int = 0
    thinks: bool = False


MAIN = "Trained"
SCENARIOS = {
    MAIN: Scenario(),
    "Untrained": Scenario(trained=False),
    "A shared system prompt of 10,000 tokens": Scenario(system_tokens=10_000),
    "50,000 tokens of earlier history": Scenario(history_tokens=50_000),
    "A first result of 50,000 tokens": Scenario(result_tokens=50_000),
    "Reads at 0.05": Scenario("us.anthropic.claude-sonnet-5-5", read=0.05),
    "A minimum of 4,096 tokens": Scenario("us.anthropic.claude-haiku-4-5", minimum=4096),
    "Signed thinking": Scenario(thinks=True),
}


def padded(messages: list[Json], number: int, scenario: Scenario) -> list[Json]:
    def filler(tokens: int) -> str:
        return _FILLER * (4 * tokens // len(_FILLER))

    system = [message for message in messages if message["role"] == "system"]
    rest = [dict(message) for message in messages if message["role"] != "system"]
    if scenario.system_tokens:
        system.append({"role": "system", "content": filler(scenario.system_tokens)})
    if scenario.history_tokens:
        earlier = f"Keep file {number} in mind. {filler(scenario.history_tokens)}"
        rest[:0] = [
            {"role": "user", "content": earlier},
            {"role": "assistant", "content": "Noted."},
        ]
    for result in [message for message in rest if message["role"] == "tool"][:1]:
        result["content"] += filler(scenario.result_tokens)
    return system + rest


def carry_ids(messages: list[Json], position: int, answer: Json) -> None:
    """Gives the logged calls the ids that came back, and with them the signed reasoning."""
    calls = zip(
        messages[position].get("tool_calls") or [], answer.get("tool_calls", []), strict=True
    )
    for offset, (logged, made) in enumerate(calls, 1):
        logged["id"] = messages[position + offset]["tool_call_id"] = made["id"]


def measure(folder: Path, artifact: Path, name: str, pause: int) -> tuple[float, float]:
    """The bill as a ratio to all tools from cache, and the recall at the first try."""
    scenario, tools, logs = SCENARIOS[name], tools_of(folder), conversations(folder)
    if name != MAIN and len(logs) > _SAMPLE:
        logs = random.Random(0).sample(logs, _SAMPLE)
    clock, hits = Clock(), []
    ours, baseline = (PromptCache(clock, scenario.read, minimum=scenario.minimum) for _ in range(2))
    options = ["--control", "0", "--select-seconds", "600"]
    options += ["--artifact", str(artifact)] if scenario.trained else []
    with BedrockStandIn() as model, Path(os.devnull).open("w") as log, redirect_stdout(log):
        os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = model.url
        model.cache, model.strict, model.thinks, model.requests = (
            ours,
            False,
            scenario.thinks,
            deque(),
        )
        with running(*options, clock=clock) as gateway, httpx2.Client(timeout=600) as http:
            for number, logged in enumerate(logs):
                messages = padded(logged, number, scenario)
                clock.now += pause
                for position in model_calls(messages)[bool(scenario.history_tokens) :]:
                    clock.now += SECONDS_PER_CALL
                    calls = messages[position].get("tool_calls") or []
                    names = [call["function"]["name"] for call in calls]
                    model.respond = lambda _, names=names: Turn(names)
                    model.requests.clear()
                    body = {
                        "model": scenario.model,
                        "messages": messages[:position],
                        "tools": tools,
                    }
                    body |= {"reasoning_effort": "low"} if scenario.thinks else {}
                    response = http.post(f"{gateway.url}/v1/chat/completions", json=body)
                    answer = response.raise_for_status().json()["choices"][0]["message"]
                    if scenario.thinks:
                        carry_ids(messages, position, answer)
                    hits += [name in model.requests[0].tool_names for name in names]
                    whole = converse_request(body, scenario.model, cache=CacheDepth.MESSAGES)
                    baseline.usage(scenario.model, whole)
    return ours.billed / baseline.billed, sum(hits) / len(hits)


def train(folder: Path, artifact: Path) -> None:
    if not artifact.exists():
        invoke(
            "train", folder / "train.jsonl.gz", "--tools", folder / "tools.json", "--out", artifact
        )


@click.command(help=__doc__)
@data_argument
@click.option("--only", type=click.Choice(list(SCENARIOS)), multiple=True, default=list(SCENARIOS))
@click.option(
    "--artifacts",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where each set's artifact is kept between runs.",
)
def main(data: Path, only: tuple[str, ...], artifacts: Path | None) -> None:
    with scratch_folder() as scratch, ProcessPoolExecutor(2, get_context("spawn")) as pool:
        folders = [(data / name, (artifacts or scratch) / name) for name in SETS]
        for trained in [pool.submit(train, *pair) for pair in folders]:
            trained.result()
        rows = {
            (name, spacing): [pool.submit(measure, *pair, name, pause) for pair in folders]
            for name in only
            for spacing, pause in PAUSES.items()
        }
        print_table(
            ["Case", "Conversations", *SETS],
            (
                [*row, *("{:.3f} ({:.1%})".format(*cell.result()) for cell in cells)]
                for row, cells in rows.items()
            ),
        )


if __name__ == "__main__":
    main()
