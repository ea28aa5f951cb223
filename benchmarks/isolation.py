"""How long a hostile request holds up another caller's, in parses of its own JSON."""

import json
import os
import resource
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import Any

import httpx2

from benchmarks.loopback import gateway_process, scratch_folder
from benchmarks.scoring import print_table
from tests.support.samples import MODEL, REFUND, TOOLS, function, user
from tests.support.standins import BedrockStandIn
from tests.support.turns import Turn
from tests.test_isolation import HOSTILE, SENTENCE
from toolmask.core.json_data import Json

_MEMORY_BYTES = 2 * 2**30
_CALLER = "--keys", "the-ordinary-callers-key,the-hostile-callers-key"
_ROUNDS = 5


class Model(BedrockStandIn):  # type: ignore[misc]
    """Reads no large body, which would hold up the clients in this process."""

    def read(self, content: bytes) -> Json:
        return json.loads(content) if len(content) < 2**20 else {"messages": []}


def cases() -> Iterator[tuple[str, int, list[Json]]]:
    """With how many of each are in flight at once."""
    asked: Json = {"model": MODEL, "messages": [user(REFUND)], "tools": TOOLS}
    for title, count, name in (
        ("A pattern that backtracks", 1, "pattern"),
        ("28 levels of anyOf", 6, "anyOf"),
    ):
        tool = function("polish_mirror", parameters=HOSTILE[name], strict=True)
        yield title, count, [asked | {"tools": [tool]}]
    yield "A message of 30 MB", 1, [asked | {"messages": [user(f"{SENTENCE} " * 500_000)]}]
    yield "30 MB of Japanese", 1, [asked | {"messages": [user("注文を返金して。" * 620_000)]}]
    yield "100,000 messages", 1, [asked | {"messages": [user(SENTENCE)] * 100_000}]
    yield (
        "17 catalogs in rotation",
        1,
        [asked | {"tools": [*TOOLS, function(f"extra_{i}")]} for i in range(17)],
    )


def seconds(work: Any) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    ordinary = json.dumps({"model": MODEL, "messages": [user(REFUND)], "tools": TOOLS}).encode()
    rows = []
    with scratch_folder() as scratch, Model() as model, httpx2.Client(timeout=120) as http:
        os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = model.url
        model.strict, model.requests = False, deque(maxlen=1)
        model.respond = lambda got: Turn(
            [("polish_mirror", {"title": SENTENCE})] * (len(got.tool_names) == 1)
        )
        with (
            gateway_process(scratch, *_CALLER, "--select-seconds", "60") as (url, pid, _),
            ThreadPoolExecutor(6) as pool,
        ):
            resource.prlimit(pid, resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))

            def post(content: bytes, who: str = "ordinary") -> None:
                headers = {"authorization": f"Bearer the-{who}-callers-key"}
                http.post(
                    f"{url}/v1/chat/completions", content=content, headers=headers
                ).raise_for_status()

            def post_all(contents: list[bytes]) -> None:
                for content in contents:
                    post(content, "hostile")

            alone = median(seconds(lambda: post(ordinary)) for _ in range(30))
            for title, count, bodies in cases():
                contents, worst = [json.dumps(body).encode() for body in bodies], []
                parse = min(seconds(lambda text=contents[0]: json.loads(text)) for _ in range(3))
                for _ in range(_ROUNDS):
                    flying, waits = [pool.submit(post_all, contents) for _ in range(count)], [0.0]
                    while not all(each.done() for each in flying):
                        waits.append(seconds(lambda: post(ordinary)) - alone)
                    for each in flying:
                        each.result()
                    worst.append(max(waits))
                held = median(worst)
                rows.append(
                    [
                        title,
                        str(count),
                        f"{parse * 1000:.2f} ms",
                        f"{held * 1000:.0f} ms",
                        f"{held / parse:.1f}",
                        f"{held / alone:.1f}",
                    ]
                )
    print(f"An ordinary request alone takes {alone * 1000:.1f} ms.")
    print_table(
        ["Input", "At once", "One parse", "Longest hold-up", "In parses", "In ordinary requests"],
        rows,
    )


if __name__ == "__main__":
    main()
