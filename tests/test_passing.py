"""The gateway is never stricter than the service, and loses nothing that either side sends."""

import json
import socket
import threading
import time

import httpx2
import pytest

from tests.support import turns
from tests.support.agents import PATIENCE, ConverseAgent, OpenAIAgent
from tests.support.samples import (
    MASK,
    MODEL,
    NAMES,
    REFUND,
    TOOLS,
    UNRELATED,
    assistant,
    function,
    tool_call,
    user,
)
from tests.support.standins import saying, throttled
from tests.support.turns import Turn

CHAT, SSE = "/v1/chat/completions", {"content-type": "text/event-stream"}
ASKED = {"model": MODEL, "messages": [user(REFUND)], "tools": TOOLS}
FLAG = {"key": "beta", "environment": "staging", "enabled": True}


def chunk(finish=None, **delta):
    return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def streamed(*events):
    return 200, SSE, iter([*map(turns.sse, events), b"data: [DONE]\n\n"])


def events_of(response):
    lines = [
        line.removeprefix("data: ")
        for line in response.text.splitlines()
        if line.startswith("data:")
    ]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def strict(**schema):
    return function(
        "name_it", parameters={"type": "object", "properties": {"a": schema}}, strict=True
    )


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "string", "pattern": r"^[\p{L} ]+$"}, "Zoë"),
        ({"type": "string", "pattern": r"^(?<y>\d{4})$"}, "2027"),
        ({"type": "decimal"}, 1),
        ({"$ref": "#/absent"}, 1),
        ({"type": "string", "nullable": True}, None),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5),
        ({"multipleOf": 0.01}, 19.99),
    ],
)
def test_a_schema_that_we_cannot_apply_condemns_nothing(serve, bedrock, schema, value):
    bedrock.script = [Turn([("name_it", {"a": value})])]
    assert OpenAIAgent(serve(), tools=[strict(**schema)]).ask().calls == [("name_it", {"a": value})]
    assert len(bedrock.requests) == 1


def test_a_strict_call_that_was_cut_finishes_with_length(serve, bedrock):
    said = turns.Said("", [("1", "name_it", {"a": 1})], None, {"inputTokens": 1, "outputTokens": 1})
    bedrock.script = [(200, {}, turns.converse_reply(said) | {"stopReason": "max_tokens"})] * 3
    reply = serve().post(CHAT, ASKED | {"tools": [strict(type="string")]}).json()
    assert (reply["choices"][0]["finish_reason"], len(bedrock.requests)) == ("length", 1)


@pytest.mark.parametrize(
    "odd",
    [
        {"messages": [user([{"type": "image_url", "image_url": {"url": "x"}, "text": None}])]},
        {
            "messages": [
                user("Hi"),
                assistant(None) | {"tool_calls": [tool_call("a") | {"custom": None}]},
            ]
        },
        {"messages": [user("Hi"), {"role": "ipython", "content": "42"}]},
        {"messages": "Hi", "tool_choice": {"type": 7}},
        {"tools": [*TOOLS, TOOLS[0]]},
        {"tool_choice": "sometimes"},
    ],
    ids=["null-text", "null-custom", "role", "shapes", "twice", "choice"],
)
def test_what_we_cannot_read_is_forwarded_untouched(serve, openai_server, odd):
    openai_server.strict, openai_server.script = False, [saying("Hi")]
    response = serve(*MASK, "--upstream", openai_server.url).post(CHAT, ASKED | odd)
    assert (response.json(), openai_server.last.body) == (saying("Hi")[2], ASKED | odd)
    assert response.headers["x-toolmask-reason"] == "unreadable request"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/responses", {"input": [{"role": "assistant", "content": True}]}),
        ("/v1/responses", {"input": [{"role": "user", "content": []}], "tools": [{"name": "a"}]}),
        ("/v1/messages", {"messages": [user([None])], "cache_control": {"type": "ephemeral"}}),
        ("/v1/messages", {"messages": [user("Hi")], "cachePoint": {"type": "default"}}),
        ("/v1/messages", {"messages": [{"role": "user"}], "tools": [{"name": "a"}]}),
    ],
)
def test_what_the_fuzzer_found_is_no_500(serve, openai_server, path, body):
    openai_server.has_responses = False
    for option in ([], ["--upstream", openai_server.url]):
        gateway = serve("--encoding", "soft", *option)
        assert gateway.post(path, body | {"model": MODEL}).status_code in (200, 400)


def test_a_request_that_the_service_read_and_dropped_is_not_sent_again(serve, upstream, records):
    model, option = upstream

    def hang_up(received):
        received.connection.shutdown(socket.SHUT_RDWR)
        return Turn()

    model.respond = hang_up
    assert (serve(*option).post(CHAT, ASKED).status_code, len(model.requests)) == (502, 1)
    assert records()[0]["cost_estimated"]


@pytest.mark.parametrize("pings", [False, True])
@pytest.mark.parametrize("after_text", [False, True])
def test_a_silent_stream_is_kept_alive(serve, openai_server, waits, pings, after_text):
    waits["keep_alive"], kept_alive, in_time = 0.05, threading.Event(), []

    def slowly():
        yield from [turns.sse(chunk(content="First"))] * after_text
        for _ in range(PATIENCE * 50):
            if kept_alive.wait(0.02):
                in_time.append(True)
                break
            yield from [b": processing\n\n"] * pings
        yield turns.sse(chunk("stop", content="Later"))

    openai_server.script = [(200, SSE, slowly())]
    url, seen = serve("--upstream", openai_server.url).url + CHAT, []
    with httpx2.stream("POST", url, json=ASKED | {"stream": True}, timeout=120) as response:
        for line in response.iter_lines():
            seen.append(line)
            if seen.count(": waiting") == 3:
                kept_alive.set()
    assert (in_time, "Later" in str(seen)) == ([True], True)


def test_recovery_in_a_streamed_json_answer_gives_one_value(serve, openai_server):
    ask = ("find_tools", {"need": "set a feature flag"})
    openai_server.script = [Turn([ask], '{"step": 1}', blind=True), Turn(text='{"done": true}')]
    agent = OpenAIAgent(serve(*MASK, "--upstream", openai_server.url), streams=True)
    agent.fields["response_format"] = {"type": "json_object"}
    assert json.loads(agent.ask().text) == {"done": True}


def test_thinking_between_tools_survives_a_miss(serve, bedrock):
    bedrock.thinks, bedrock.script = True, ["search_orders", Turn([(UNRELATED, FLAG)])]
    agent = ConverseAgent(serve(*MASK), model="us.anthropic.claude-sonnet-5-5")
    agent.fields["additionalModelRequestFields"] = {"thinking": {"type": "between_tools"}}
    assert agent.run()[0] == ["search_orders", UNRELATED]
    assert bedrock.last.body["additionalModelRequestFields"] == {
        "thinking": {"type": "between_tools"}
    }


def test_allowed_tools_reach_an_openai_upstream_as_the_client_sent_them(serve, openai_server):
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "get_order"}}]}
    body = ASKED | {
        "model": "m",
        "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed},
    }
    serve("--upstream", openai_server.url).post(CHAT, body)
    assert (openai_server.last.tool_names, openai_server.last.body) == (NAMES, body)


@pytest.mark.parametrize("kind", ["whole", "streamed", "refused"])
def test_the_services_headers_are_passed_on(serve, openai_server, kind):
    own = {"x-request-id": "req_1", "x-ratelimit-remaining-tokens": "9"}
    answers = {
        "whole": saying("Hi"),
        "streamed": streamed(chunk("stop", content="Hi")),
        "refused": throttled("60"),
    }
    status, headers, body = answers[kind]
    openai_server.script = [(status, headers | own, body)]
    response = serve("--upstream", openai_server.url).post(
        CHAT, ASKED | {"stream": kind == "streamed"}
    )
    assert (response.status_code, {name: response.headers.get(name) for name in own}) == (
        status,
        own,
    )


@pytest.mark.parametrize("policy", ["every-step", "observe"])
def test_every_chunk_of_a_stream_is_passed_on(serve, openai_server, policy):
    events = [
        {"id": "", "choices": [], "prompt_filter_results": [{"prompt_index": 0}]},
        chunk(role="assistant"),
        chunk(content="Hi", newer=1),
        chunk("stop"),
        {"id": "c", "choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}},
        {"id": "c", "choices": [], "moderation": {"flagged": False}},
    ]
    openai_server.script = [streamed(*events)]
    gateway = serve("--policy", policy, "--upstream", openai_server.url)
    assert events_of(gateway.post(CHAT, ASKED | {"model": "m", "stream": True})) == events


def test_an_error_comes_back_as_the_service_wrote_it(serve, openai_server):
    content = b'{"detail": [{"loc": ["body", "x"], "msg": "odd"}]}'
    openai_server.respond = lambda _: (422, {}, content)
    response = serve("--upstream", openai_server.url).post(CHAT, ASKED)
    assert (response.status_code, response.content) == (422, content)


@pytest.mark.parametrize("path", ["/v1/embeddings", "/model/m/start-async-invoke", "/"])
def test_a_refused_route_is_logged(serve, records, path):
    assert serve().post(path, {}).status_code == 404
    assert [(record["route"], record["status"]) for record in records()] == [("unknown", 404)]


def test_just_before_lambdas_deadline_come_an_error_a_log_line_and_a_cost(
    serve, bedrock, records, waits
):
    waits["deadline_margin"], over = 100, threading.Event()
    gateway = serve()
    gateway.post(CHAT, ASKED)  # So that the catalog is embedded, and the next one is quick.
    bedrock.script = [Turn(text="FirstLater", pause=lambda e: "Later" in str(e) and over.wait(10))]
    context = json.dumps({"deadline": (time.time() + 102) * 1000})
    response = gateway.post(
        CHAT, ASKED | {"stream": True}, headers={"x-amzn-lambda-context": context}
    )
    over.set()
    assert "ran out of time" in events_of(response)[-1].get("error", {}).get("message", "")
    record = records()[-1]
    assert (record["status"], record["cost_usd"] > 0, record["cost_estimated"]) == (504, True, True)
