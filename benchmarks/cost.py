"""A real agent's bill through the gateway, over that of the same agent sent direct."""

import io
import json
import math
import os
import random
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, cycle, islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Literal
from unittest.mock import patch

import click
import httpx2

from benchmarks.acting import CLIENTS, Client, Step, filler, fitted, steps_of
from benchmarks.cost_chart import Result, draw
from benchmarks.data import acted_plans, data_argument
from benchmarks.loopback import conversations, scratch_folder, tools_of
from benchmarks.scoring import print_table
from tests.support.gateway import Clock, running
from tests.support.logs import invoke
from tests.support.prompt_cache import PromptCache
from tests.support.standins import AnthropicStandIn, BedrockStandIn, OpenAIStandIn
from tests.support.turns import Turn
from toolmask import Selector
from toolmask.core.json_data import Json
from toolmask.core.keys import named_key
from toolmask.models.profiles import ModelProfiles

SETS = ("livemcp", "traject", "bfcl-multi-turn", "tau-airline")
_SECONDS_PER_CALL, _OUTPUT_PRICE, _SERVED = 10, 5, 60
_HAIKU, _SONNET = "us.anthropic.claude-haiku-5-5", "us.anthropic.claude-sonnet-5-5"

Logs = list[list[Step]]


def long_loops(logs: Logs, length: int = 100, count: int = 3) -> Logs:
    """Conversations in a row as one, with results of 2,000 tokens."""
    steps = (
        replace(s, results=[r[:8000] + filler(2000 - len(r) // 4) for r in s.results])
        for s in cycle(chain(*logs))
    )
    loops = [[*islice(steps, length)] for _ in range(count)]
    return [[replace(first, heard=first.heard or "Go on."), *rest] for first, *rest in loops]


def one_shots(logs: Logs, tokens: int = 0) -> Logs:
    """150 requests, of which one in 15 is continued."""
    logs = [*islice(cycle(logs), 150)]
    openings = [
        replace(log[0], heard=f"File {i}. {filler(tokens)}\n{log[0].heard}")
        for i, log in enumerate(logs)
    ]
    return [
        [first, *log[1:2] * (i % 15 == 7)]
        for i, (first, log) in enumerate(zip(openings, logs, strict=True))
    ]


@dataclass(frozen=True)
class Case:
    client: str = "messages"
    model: str = _HAIKU
    sample: int | None = 20
    traffic: Callable[[Logs], Logs] = list
    system_tokens: int = 10_000
    thought_tokens: int = 25
    caches_history: bool = True
    pause: int = 0
    replicas: int = 1
    shares_store: bool = False
    served: Literal["", "its own job", "another job", "both, by two agents"] = ""
    """What the gateway has served before, from the train split."""
    imagines: bool = False
    restarts: bool = False
    loads_ahead: bool = True
    refuses: str = ""
    ignores: str = ""
    options: tuple[str, ...] = ()
    asks_ahead: bool = False
    """Whether a search names up to four of the turn's next tools, and not only the one due."""
    searches: bool = True
    has_cache: bool = True
    insists: bool = False
    """Whether it keeps to logged arguments that do not fit their schema, whatever it is told."""

    @property
    def is_on_bedrock(self) -> bool:
        return "/" not in self.model and not self.model.startswith("gpt")

    @property
    def direct_client(self) -> str:
        return "messages" if "claude" in self.model else self.client


_OLDER, _GPT = (
    Case(model="us.anthropic.claude-sonnet-4-5-20250929-v1:0"),
    Case("responses", "gpt-5.4"),
)
_OURS, _SEARCHING = "A messages client", "Loading nothing ahead"
_SEARCH = Case(sample=None, loads_ahead=False, options=("--loading", "append", "--no-learn"))
_LEARNED = Case(sample=None, served="its own job")
_ASKING = Case("chat", sample=None, asks_ahead=True)
_ON_BEDROCK, _UNKNOWN = replace(_ASKING, client="converse"), replace(_ASKING, model="acme/model")
_EVERY_MODEL = {
    "tool search": replace(_SEARCH, asks_ahead=True),
    "no cache": replace(_ON_BEDROCK, model="deepseek.v3.2"),
    "list": replace(_ASKING, model="deepseek/deepseek-v3.2"),
    "call_tool": replace(_ASKING, model="z-ai/glm-5.3"),
    "Claude, deferral refused": replace(_ASKING, client="messages", refuses="defer_loading"),
    "Nova": replace(_ON_BEDROCK, model="us.amazon.nova-2-lite-v1:0"),
    "GPT on Bedrock": replace(_ASKING, client="responses", model="us.openai.gpt-5.6-terra"),
    "unknown, asks": _UNKNOWN,
    "unknown, asks, has no cache": replace(_UNKNOWN, has_cache=False),
    "unknown, never asks": replace(_UNKNOWN, searches=False),
    "unknown, never asks, has no cache": replace(_UNKNOWN, searches=False, has_cache=False),
    "call_tool, insists": replace(_ASKING, model="z-ai/glm-5.3", insists=True),
    "Claude, deferral refused, insists": replace(
        _ASKING, client="messages", refuses="defer_loading", insists=True
    ),
    "list, one name a search": replace(_ASKING, model="deepseek/deepseek-v3.2", asks_ahead=False),
    "list, loops of 100 steps": replace(
        _ASKING, model="deepseek/deepseek-v3.2", sample=20, traffic=long_loops
    ),
}
CASES = {
    **{f"A {name} client": Case(name, sample=None) for name in CLIENTS},
    _SEARCHING: _SEARCH,
    "Not learning": Case(sample=None, options=("--no-learn",)),
    "After 60 conversations": _LEARNED,
    "After 60, and imagined plans": replace(_LEARNED, imagines=True),
    "After 60, on four replicas": replace(_LEARNED, replicas=4, shares_store=True),
    "After 60, beside another agent": replace(_LEARNED, served="both, by two agents"),
    "After 60 of another job": replace(_LEARNED, served="another job"),
    **{f"Every model: {name}": case for name, case in _EVERY_MODEL.items()},
    "Thoughts of 200 tokens": Case(thought_tokens=200),
    "Reads at 0.05": Case(model=_SONNET),
    "Reads at 0.025": Case(model="us.anthropic.claude-fable-5-1"),
    "A cold cache": Case(pause=3600),
    "Loops of 100 steps": Case(traffic=long_loops),
    "Loops of 40 steps, reads at 0.05": Case(
        model=_SONNET, traffic=lambda logs: long_loops(logs, 40, 5)
    ),
    "One-shot": Case(traffic=one_shots),
    "One-shot of 10,000 tokens, caching only tools": Case(
        traffic=lambda logs: one_shots(logs, 10_000), system_tokens=0, caches_history=False
    ),
    "A new process for every conversation": Case(restarts=True),
    "Four replicas with no shared store": Case(replicas=4, sample=60),
    "tool_addition refused": Case(refuses="tool_addition"),
    "tool_addition ignored": Case(ignores="additions"),
    "Deferral refused": Case(refuses="defer_loading"),
    "Deferral ignored": Case(ignores="deferral", sample=60),
    "tool_reference": _OLDER,
    "tool_reference refused": replace(_OLDER, refuses="tool_reference"),
    "tool_reference ignored": replace(_OLDER, ignores="additions"),
    "additional_tools": _GPT,
    "additional_tools refused": replace(_GPT, refuses="additional_tools"),
    "additional_tools ignored": replace(_GPT, ignores="additions"),
    "Replacing, with a cold cache": replace(
        _OLDER, system_tokens=0, pause=3600, options=("--loading", "replace")
    ),
    "Replacing, with four replicas": replace(
        _OLDER, system_tokens=0, replicas=4, options=("--loading", "replace")
    ),
}


class Model:
    """A stand-in that thinks at every call, asks by name for a tool that it lacks, and bills."""

    def __init__(self, service: Any, case: Case, clock: Clock) -> None:
        self.service, self.output, self.calls = service, 0, 0
        profile = ModelProfiles().of(case.model)
        service.cache = PromptCache(
            clock, profile.cache_read, profile.cache_write, profile.cache_minimum
        )
        service.cache.maximum = profile.cache_maximum or math.inf
        service.cache.minimum = profile.cache_minimum if case.has_cache else math.inf
        service.searches, self._asks_ahead, self.missing = case.searches, case.asks_ahead, 0
        service.thinks, service.thought, service.requests = (
            True,
            filler(case.thought_tokens),
            deque(maxlen=1),
        )
        service.output_tokens = self._written

    def _written(self, said: Any) -> int:
        tokens = len(said.thought + said.text + json.dumps(said.calls)) // 4
        self.output, self.calls = self.output + tokens, self.calls + 1
        return tokens

    def means_to(self, step: Step) -> None:
        def respond(received: Any) -> Any:
            is_ready = all(name in received.tool_names for name, _ in step.calls)
            self.is_missing = not is_ready
            ahead = step.ahead if self._asks_ahead else ()
            return Turn(step.calls, step.text if is_ready else "", ahead=ahead)

        self.service.respond = respond

    @property
    def bill(self) -> float:
        return float(self.service.cache.billed + _OUTPUT_PRICE * self.output)


def act(
    log: list[Step], client: Client, model: Model, clock: Clock, send: Callable[[str, Json], Json]
) -> None:
    for step in log:
        clock.now += _SECONDS_PER_CALL
        if step.heard:
            client.hear(step.heard)
        model.means_to(step)
        client.take(send(*client.request()), step.results)
        model.missing += model.is_missing


@cache
def _selector() -> Selector:
    return Selector()


def _gateways(case: Case, url: str, scratch: Path, clock: Clock, stack: ExitStack) -> Iterator[str]:
    options = [
        "--control",
        "0",
        *case.options,
        *(["--upstream", url] if not case.is_on_bedrock else []),
    ]
    options += ["--artifact", str(scratch / "imagined")] * case.imagines
    states = (str(scratch / str(0 if case.shares_store else n)) for n in range(case.replicas))
    return cycle(
        [
            stack.enter_context(running(*options, "--state", state, clock=clock)).url
            for state in states
        ]
    )


def _post(http: httpx2.Client, urls: Iterator[str], agent: str, path: str, body: Json) -> Json:
    headers = {"x-api-key": named_key(agent, 32 * "k")} if agent else {}
    return dict(http.post(next(urls) + path, json=body, headers=headers).raise_for_status().json())


def _imagine(folder: Path, out: Path) -> None:
    """The stand-in answers with the set's plans, which a model wrote from the catalog alone."""
    with OpenAIStandIn() as writer:
        writer.respond = lambda _: Turn([], (folder / "plans.txt").read_text())
        options = "--imagine", "writer", "--upstream", writer.url, "--out", out
        invoke("train", "--tools", folder / "tools.json", *options)


def _earlier(case: Case, train: Logs, logs: Logs) -> list[tuple[str, list[Step]]]:
    """Each with its agent's name. Another job is the conversations least like those to come."""

    def tools(steps: list[Step]) -> set[str]:
        return {name for step in steps for name, _ in step.calls}

    uses = Counter(name for steps in logs for name in tools(steps))
    unlike = sorted(
        train, key=lambda s: sum(map(uses.__getitem__, tools(s))) / len(tools(s) or "-")
    )
    own, other = train[:_SERVED], unlike[: min(_SERVED, len(train) // 2)]
    return {
        "": [("", train[-1][:1])],
        "its own job": [("", steps) for steps in own],
        "another job": [("", steps) for steps in other],
        "both, by two agents": [
            *(("one", s) for s in own),
            *(("two", s) for s in other),
            ("one", own[0]),
        ],
    }[case.served]


def measure(folder: Path, split: str, name: str) -> Result | None:
    """What is served before warms the cache too, and is not counted."""
    case, is_acted = CASES[name], not (folder / "tools.json").exists()
    tools, plans = acted_plans(folder) if is_acted else (tools_of(folder), [])
    names = {tool["function"]["name"] for tool in tools}
    if case.imagines and not (folder / "plans.txt").exists():
        return None
    train = plans[-1:] or conversations(folder, "train")
    train = random.Random(0).sample(train, len(train))
    logged = (plans[:-1] or conversations(folder, split))[: case.sample]
    if split == "train" and case.served:
        train, logged = train[: 2 * len(train) // 3], train[2 * len(train) // 3 :][:100]
    logs = case.traffic([steps for messages in logged if (steps := [*steps_of(messages, names)])])
    logs = logs if case.insists else [[*fitted(steps, tools)] for steps in logs]
    earlier = _earlier(case, [s for messages in train if (s := [*steps_of(messages, names)])], logs)
    own = "".join(message["content"] for message in logged[0] if message["role"] == "system")
    system = own + filler(case.system_tokens - len(own) // 4) if case.system_tokens else ""
    clock, direct_clock, log = Clock(), Clock(), io.StringIO()
    service = BedrockStandIn if case.is_on_bedrock else OpenAIStandIn
    direct_service = {"messages": AnthropicStandIn, "converse": BedrockStandIn}.get(
        case.direct_client, OpenAIStandIn
    )
    _selector().select("Hello", tools)
    with ExitStack() as stack:
        scratch, http = (
            stack.enter_context(scratch_folder()),
            stack.enter_context(httpx2.Client(timeout=600)),
        )
        ours = Model(stack.enter_context(service()), case, clock)
        direct = Model(stack.enter_context(direct_service()), case, direct_clock)
        ours.service.refuses, ours.service.ignores = (
            [case.refuses] * bool(case.refuses),
            case.ignores,
        )
        direct.service.strict, os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = (
            False,
            ours.service.url,
        )
        for context in (
            redirect_stdout(log),
            redirect_stderr(io.StringIO()),
        ):
            stack.enter_context(context)
        if case.imagines:
            _imagine(folder, scratch / "imagined")
        else:
            stack.enter_context(patch("toolmask.loader.Selector", lambda **_: _selector()))
        if not case.loads_ahead:
            stack.enter_context(patch("toolmask.policy.preload._likely", lambda *_: []))
        servers = stack.enter_context(ExitStack())
        urls = _gateways(case, ours.service.url, scratch, clock, servers)
        for number, (agent, steps) in enumerate([*earlier, *((earlier[-1][0], s) for s in logs)]):
            if number == len(earlier):
                before = ours.bill, direct.bill, ours.calls, len(log.getvalue()), ours.missing
            if case.restarts:
                servers.close()
                urls = _gateways(case, ours.service.url, scratch, clock, servers)
            clock.now, direct_clock.now = clock.now + case.pause, direct_clock.now + case.pause
            terms = case.model, system, tools, case.caches_history
            act(
                steps,
                CLIENTS[case.client](*terms),
                ours,
                clock,
                partial(_post, http, urls, agent),
            )
            act(
                steps,
                CLIENTS[case.direct_client](*terms),
                direct,
                direct_clock,
                lambda path, body: direct.service.answer(path, {}, body, None)[2],
            )
    records = [*map(json.loads, log.getvalue()[before[3] :].splitlines())]
    spent, saved = (
        sum(record.get(field, 0) for record in records)
        for field in ("cost_usd", "estimated_saving_usd")
    )
    ratio, extra = (
        (ours.bill - before[0]) / (direct.bill - before[1]),
        (ours.calls - before[2]) / len(records) - 1,
    )
    lost = ours.service.dropped or any(
        "different conversation" in str(each) for each in ours.service.refusals
    )
    price = (ModelProfiles().of(case.model).input_price or 0) / 1e6
    dollars = (direct.bill - before[1]) * price * 10_000 / len(logs)
    missing = (ours.missing - before[4]) / len(records)
    return Result(ratio, extra, dollars, spent / (spent + saved or 1), bool(lost), missing)


@click.command(help=__doc__)
@data_argument
@click.option("--only", multiple=True, default=[""], help="The cases whose names hold this.")
@click.option("--sets", multiple=True, default=SETS, type=click.Choice([*SETS, "mcp-servers"]))
@click.option(
    "--split", type=click.Choice(["train", "test"]), default="test", help="Tune on train alone."
)
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="An SVG to write.")
@click.option("--processes", default=2)
def main(
    data: Path,
    only: tuple[str, ...],
    sets: tuple[str, ...],
    split: str,
    chart: Path | None,
    processes: int,
) -> None:
    chosen = [name for name in CASES if any(part in name for part in only)]
    chosen += [name for name in (_OURS, _SEARCHING) if chart and name not in chosen]
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        rows = {
            name: [pool.submit(measure, data / each, split, name) for each in sets]
            for name in chosen
        }
        print_table(
            ["Bill, and extra calls", *sets],
            ([name, *(cell.result() or "" for cell in cells)] for name, cells in rows.items()),
        )
    if chart:
        searching, ours = (
            {
                each: got
                for each, cell in zip(sets, rows[name], strict=True)
                if (got := cell.result())
            }
            for name in (_SEARCHING, _OURS)
        )
        chart.write_bytes(draw(searching, ours))


if __name__ == "__main__":
    main()
