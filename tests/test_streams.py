"""Streams pass as they arrive, agree with whole answers, and never fake a finish."""

import json
import queue
import socket
import threading
from urllib.parse import urlsplit

import openai
import pytest
from botocore.exceptions import EventStreamError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import turns
from tests.support.agents import PATIENCE, ConverseAgent, OpenAIAgent, until_seen
from tests.support.samples import MASK, MODEL, REFUND, TOOLS, UNRELATED, function, user
from tests.support.turns import THOUGHT, Cut, Fail, Turn


@pytest.fixture(params=[OpenAIAgent, ConverseAgent])
def streaming(request, serve, upstream):
    model, option = upstream
    return model, request.param(serve(*MASK, *option), streams=True)


def at(mark, error):
    def pause(event):
        if mark in json.dumps(event):
            raise error

    return pause


@pytest.mark.parametrize("thinks", [False, True])
@pytest.mark.parametrize("mark", ["First", "search_orders"])
def test_text_and_calls_arrive_before_the_model_has_finished(brief_hold, streaming, mark, thinks):
    model, agent = streaming
    pause, in_time = until_seen(agent, mark)
    model.thinks = thinks
    agent.think()
    model.script = [Turn([("search_orders", {"query": "48213"})], "First things", pause=pause)]
    reply = agent.ask()
    assert (in_time, reply.text, reply.reasoning) == ([True], "First things", THOUGHT * thinks)
    assert (reply.calls, agent.reason) == ([("search_orders", {"query": "48213"})], "shortlist")


def test_find_tools_after_a_call_has_gone_out_widens_the_next_step(brief_hold, streaming):
    model, agent = streaming
    pause, _ = until_seen(agent, "search_orders")
    ask = ("find_tools", {"need": "set a feature flag"})
    model.script = [Turn(["search_orders", ask], blind=True, pause=pause), UNRELATED]
    assert [agent.ask().names, agent.step().names] == [["search_orders"], [UNRELATED]]
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("error", "cause"),
    [(Fail(), "Slow down"), (Cut(cleanly=True), "ended before"), (Cut(cleanly=False), "broke off")],
)
def test_an_error_mid_stream_is_no_clean_finish(streaming, records, error, cause):
    model, agent = streaming
    events = []
    agent.on_event = events.append
    model.script = [Turn(text="FirstLater", pause=at("Later", error))]
    with pytest.raises((openai.APIError, EventStreamError), match=cause):
        agent.ask()
    assert "First" in json.dumps(events)
    assert not any(end in json.dumps(events) for end in ('"stop"', "messageStop"))
    assert (len(model.requests), records()[0]["status"] >= 429) == (1, True)


def test_an_error_before_any_content_is_retried_and_then_has_its_status(streaming):
    model, agent = streaming
    failing = Turn(text="First", pause=at("First", Fail()))
    model.script = [failing, Turn(text="Second"), *[failing] * 3]
    assert agent.ask().text == "Second"
    with pytest.raises(Exception, match=r"429|ThrottlingException\) when calling"):
        agent.ask("And again")


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_hangs_up_stops_the_model(serve, upstream, streams, monkeypatch):
    model, option = upstream
    reached, stopped, logged = threading.Event(), threading.Event(), queue.Queue()
    monkeypatch.setattr("toolmask.telemetry.plain.emit", logged.put)

    def wait_for_close(connection):
        reached.set()
        connection.settimeout(PATIENCE)
        if connection.recv(1) == b"":
            stopped.set()

    def respond(received):
        if not streams:
            wait_for_close(received.connection)

        def pause(event):
            if "Later" in json.dumps(event):
                wait_for_close(received.connection)

        return Turn(text="FirstLater", pause=pause)

    model.respond = respond
    body = json.dumps({"model": MODEL, "messages": [user(REFUND)], "stream": streams})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", urlsplit(serve(*option).url).port)) as client:
        client.sendall((head + body).encode())
        assert reached.wait(PATIENCE)
    assert stopped.wait(PATIENCE)
    assert logged.get(timeout=PATIENCE).status == 499


def test_usage_comes_only_if_asked_for_and_the_stream_ends_with_done(serve, upstream):
    _, option = upstream
    body = {"model": MODEL, "messages": [user(REFUND)], "tools": TOOLS, "stream": True}
    response = serve(*option).post("/v1/chat/completions", body)
    *chunks, done = [line.removeprefix("data: ") for line in response.text.split("\n\n") if line]
    assert (done, response.headers["content-type"]) == ("[DONE]", "text/event-stream")
    assert all(json.loads(chunk)["choices"] for chunk in chunks)


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {
        "id": "c",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": [choice],
    }


def fragment(arguments, name=None, **fields):
    named = {"id": f"id_{name}", "type": "function"} if name else {}
    return (
        fields | named | {"function": {"arguments": arguments} | ({"name": name} if name else {})}
    )


A, B = '{"n": 1}', '{"n": 2}'


@pytest.mark.parametrize(
    "chunks",
    [
        [
            chunk(
                "tool_calls",
                content="Hi",
                tool_calls=[fragment(A, "a", index=0), fragment(B, "b", index=1)],
            )
        ],
        [
            chunk(content="Hi", tool_calls=[fragment(A, "a")]),
            chunk("stop", tool_calls=[fragment(B, "b")]),
        ],
        [
            chunk(content="Hi", tool_calls=[fragment(A[:3], "a", index=1)]),
            chunk(tool_calls=[fragment(B[:3], "b", index=3)]),
            chunk(tool_calls=[fragment(A[3:], index=1), fragment(B[3:], index=3)]),
            chunk("tool_calls"),
        ],
    ],
    ids=["all-in-one-chunk", "no-indexes", "interleaved-with-gaps"],
)
@pytest.mark.parametrize("kind", [OpenAIAgent, ConverseAgent])
def test_other_servers_ways_of_streaming_calls(serve, openai_server, kind, chunks):
    usage = {
        "prompt_tokens": 3,
        "completion_tokens": 1,
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    events = [chunk(role="assistant"), *chunks[:-1], chunks[-1] | {"usage": usage}]
    openai_server.script = [(200, {"content-type": "text/event-stream"}, map(turns.sse, events))]
    gateway = serve("--upstream", openai_server.url)
    reply = kind(gateway, streams=True, tools=[function("a"), function("b")]).ask()
    assert (reply.text, reply.calls) == ("Hi", [("a", {"n": 1}), ("b", {"n": 2})])
    assert reply.tokens == (3, 0, 1)


words = st.text(st.characters(codec="utf-8"), max_size=12)
arguments = st.dictionaries(st.sampled_from(["a", "b[0]"]), words | st.lists(st.integers(0, 9)))
ODD = function("odd.name", parameters={"type": "object", "properties": {"a": {}, "b[0]": {}}})


@pytest.mark.parametrize("kind", [OpenAIAgent, ConverseAgent])
def test_streamed_and_whole_answers_agree(serve, upstream, kind):
    model, option = upstream
    gateway, names = serve(*MASK, "--pin", "odd*", *option), ["search_orders", UNRELATED]
    tools = [*TOOLS, ODD] if kind is OpenAIAgent else TOOLS
    whole, streamed = (kind(gateway, streams=streams, tools=tools) for streams in (False, True))
    whole.think()
    streamed.think()

    @settings(max_examples=20, suppress_health_check=list(HealthCheck))
    @given(
        text=words.filter(lambda text: text == text.strip()),
        calls=st.lists(st.tuples(st.integers(0, 2), arguments), max_size=3),
        thinks=st.booleans(),
        size=st.integers(1, 9),
    )
    def agree(text, calls, thinks, size):
        def respond(received):
            offered = [*names, received.tool_names[-1]]
            return Turn([(offered[which], values) for which, values in calls], text)

        model.respond, model.thinks, model.fragment = respond, thinks, size
        whole.messages, streamed.messages = [], []
        reply = whole.ask()
        assert streamed.ask() == reply
        assert (reply.text, [values for _, values in reply.calls]) == (text, [v for _, v in calls])

    agree()
