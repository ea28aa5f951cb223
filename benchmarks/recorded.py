"""Real services' recorded exchanges: through their own protocol, and translated to every other."""

import base64
import gzip
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import click
import httpx2
from botocore.eventstream import EventStreamBuffer

from benchmarks.data import data_argument
from benchmarks.loopback import scratch_folder
from benchmarks.scoring import print_table
from benchmarks.sdk_readers import read_with_sdk
from tests.support.gateway import running
from tests.support.messages_rules import ADDITION_BETA, SEARCH_BETA
from tests.support.standins import AnthropicStandIn, BedrockStandIn, OpenAIStandIn, StandIn
from toolmask.core.json_data import Json

_PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
_CLAUDE, _NOVA, _GPT = "us.anthropic.claude-sonnet-4-6", "us.amazon.nova-2-lite-v1:0", "gpt-5.4"
_UPSTREAMS = ("chat", "converse", "messages", "responses")
_NAMED = (
    "is not supported",
    "cannot be forced",
    "must be",
    "is missing",
    "no messages",
    "has no tools",
)

Tally = dict[tuple[str, ...], Counter[str]]


class Replay(StandIn):  # type: ignore[misc]
    """Gives the recorded answer to whatever it is asked."""

    exchange: Json
    received: Json | None = None

    def answer(self, path: str, headers: Json, body: Json, connection: object) -> Any:
        if path.endswith("/responses") and self.exchange["protocol"] == "chat":
            return 404, {}, {}
        self.received = body
        return (
            self.exchange["status"],
            {"content-type": self.exchange["content_type"]},
            content_of(self.exchange),
        )


def content_of(exchange: Json) -> bytes:
    answer = exchange["response"]
    if "eventstream" in exchange["content_type"]:
        return base64.b64decode(answer)
    return (answer if isinstance(answer, str) else json.dumps(answer)).encode()


def events_of(content: bytes, media_type: str) -> list[Any]:
    """Or the one whole answer."""
    if "eventstream" in media_type:
        (frames := EventStreamBuffer()).add_data(content)
        return [(frame.headers.get(":event-type"), json.loads(frame.payload)) for frame in frames]
    if "event-stream" not in media_type:
        return [content.strip()]
    lines = (
        line.removeprefix(b"data:").strip()
        for line in content.splitlines()
        if line.startswith(b"data:")
    )
    return [json.loads(line) for line in lines if line != b"[DONE]"]


def is_within(sent: Any, received: Any) -> bool:
    """Cache points and a request for usage may have been added, but nothing may be gone."""
    if isinstance(sent, dict) and isinstance(received, dict):
        return all(
            key in received and is_within(value, received[key]) for key, value in sent.items()
        )
    if isinstance(sent, str) and isinstance(received, list):
        return is_within([{"text": sent}], received)
    if isinstance(sent, list) and isinstance(received, list):
        rest = iter(received)
        return all(any(is_within(entry, other) for other in rest) for entry in sent)
    return bool(sent == received)


def path_of(exchange: Json, model: str | None = None) -> str:
    own = "/model/" + exchange["path"].partition("/model/")[2]
    in_path = f"/model/{model}/{own.rpartition('/')[2]}" if model else own
    return _PATHS.get(exchange["protocol"], in_path)


def upstream_options(protocol: str, url: str) -> list[str]:
    if protocol in ("converse", "invoke"):
        os.environ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"] = url
        return []
    return [
        "--upstream",
        {"messages": "anthropic:", "responses": "responses:"}.get(protocol, "") + url,
    ]


def own_protocol(exchanges: list[Json], http: httpx2.Client) -> Iterator[tuple[Json, str, str]]:
    for protocol in sorted({exchange["protocol"] for exchange in exchanges}):
        with Replay() as replay, running(*upstream_options(protocol, replay.url)) as gateway:
            for exchange in (each for each in exchanges if each["protocol"] == protocol):
                replay.exchange, replay.received = exchange, None
                response = http.post(gateway.url + path_of(exchange), json=exchange["request"])
                answered = events_of(response.content, response.headers["content-type"])
                recorded = events_of(content_of(exchange), exchange["content_type"])
                if not is_within(exchange["request"], replay.received):
                    yield exchange, protocol, "request changed"
                elif answered != recorded:
                    yield exchange, protocol, "answer changed"
                else:
                    yield (
                        exchange,
                        protocol,
                        "whole" if response.status_code == exchange["status"] else "status changed",
                    )


def stand_in_for(protocol: str) -> Any:
    kinds = {"converse": BedrockStandIn, "invoke": BedrockStandIn, "messages": AnthropicStandIn}
    stand_in = kinds.get(protocol, OpenAIStandIn)()
    stand_in.has_responses = protocol == "responses"
    return stand_in


def stand_ins(exchanges: list[Json], http: httpx2.Client) -> Iterator[tuple[Json, str, str]]:
    """The recordings kept no headers, so each request gets the betas that it would need."""
    headers = {
        "anthropic-version": "2023-06-01",
        "anthropic-beta": f"{ADDITION_BETA},{SEARCH_BETA}",
    }
    for protocol in ("invoke", "messages", "responses"):
        with stand_in_for(protocol) as service:
            for exchange in (each for each in exchanges if each["protocol"] == protocol):
                signed = headers | {"authorization": "/bedrock/aws4_request"}
                response = http.post(
                    service.url + path_of(exchange), json=exchange["request"], headers=signed
                )
                agrees = response.status_code == exchange["status"]
                verdict = "accepts too" if response.is_success else "refuses too"
                yield exchange, protocol, verdict if agrees else f"disagrees: {response.text[:120]}"


def translated_requests(
    exchanges: list[Json], http: httpx2.Client
) -> Iterator[tuple[Json, str, str]]:
    for target in _UPSTREAMS:
        with stand_in_for(target) as service, ExitStack() as stack:
            options = (
                ["--upstream", service.url]
                if target == "chat"
                else upstream_options(target, service.url)
            )
            gateway = stack.enter_context(running(*options))
            for exchange in (
                e for e in exchanges if e["protocol"] != target and e["status"] == 200
            ):
                is_messages = exchange["protocol"] == "messages" and target == "converse"
                model = (
                    _NOVA
                    if is_messages
                    else _CLAUDE
                    if target in ("converse", "messages")
                    else _GPT
                )
                body = exchange["request"] | (
                    {"model": model} if exchange["protocol"] in _PATHS else {}
                )
                service.requests.clear()
                service.refusals.clear()
                response = http.post(gateway.url + path_of(exchange, model), json=body)
                refused = [each for each in service.refusals if each[0] != 404]
                is_named = response.status_code == 400 and any(
                    words in response.text for words in _NAMED
                )
                if response.is_success and not refused:
                    yield exchange, target, "accepted"
                else:
                    yield (
                        exchange,
                        target,
                        "refused by name"
                        if is_named and not refused
                        else f"failed: {refused or response.text[:200]}",
                    )


def translated_answers(
    exchanges: list[Json], http: httpx2.Client
) -> Iterator[tuple[Json, str, str]]:
    """Each must give the text and the calls that its own SDK reads from it."""
    for source in _UPSTREAMS:
        with (
            Replay() as replay,
            running(*upstream_options(source, replay.url), "--aliases", f"*={_NOVA}") as gateway,
        ):
            for exchange in (
                e for e in exchanges if e["protocol"] == source and e["status"] == 200
            ):
                replay.exchange, streams = exchange, "stream" in exchange["content_type"]
                own = read_with_sdk(source, replay.url, streams)
                for client in (each for each in _UPSTREAMS if each != source):
                    read = read_with_sdk(client, gateway.url, streams)
                    if isinstance(own, Exception):
                        yield (
                            exchange,
                            client,
                            "an error in both"
                            if isinstance(read, Exception)
                            else "read, though not by its own SDK",
                        )
                    else:
                        yield (
                            exchange,
                            client,
                            "the same"
                            if read == own
                            else f"differs: {read!r:.200} from {own!r:.200}",
                        )


_PARTS = {
    "own": ("Through its own protocol", own_protocol),
    "stand-ins": ("The stand-ins, beside the live services", stand_ins),
    "requests": ("Requests to another upstream", translated_requests),
    "answers": ("Answers to another SDK", translated_answers),
}


@click.command(help=__doc__)
@data_argument
@click.option("--only", type=click.Choice(list(_PARTS)), multiple=True, default=list(_PARTS))
def main(data: Path, only: tuple[str, ...]) -> None:
    with gzip.open(data / "recorded/exchanges.jsonl.gz") as lines:
        exchanges = [*map(json.loads, lines)]
    for title, measure in map(_PARTS.__getitem__, only):
        counts: Tally = defaultdict(Counter)
        with (
            scratch_folder(),
            httpx2.Client(timeout=60) as http,
            Path(os.devnull).open("w") as log,
            redirect_stdout(log),
            redirect_stderr(log),
        ):
            outcomes = [*measure(exchanges, http)]
        click.echo(f"\n{title}")
        for exchange, other, outcome in outcomes:
            counts[exchange["protocol"], other][outcome.partition(":")[0]] += 1
            if outcome.startswith(
                ("answer", "differs", "disagrees", "failed", "request", "status")
            ):
                click.echo(f"  {exchange['recording']} ({exchange['service']}, {other}): {outcome}")
        rows = (
            [*pair, ", ".join(f"{n} {what}" for what, n in found.most_common())]
            for pair, found in sorted(counts.items())
        )
        print_table(["Recorded in", "With", "Outcome"], rows)


if __name__ == "__main__":
    main()
