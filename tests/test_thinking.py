"""Signed reasoning, which the stand-in binds to the system prompt, the tools and the history."""

import json
import threading

import pytest

from tests.support.agents import ConverseAgent, OpenAIAgent
from tests.support.samples import MASK, NAMES, REFUND_PLAN, UNRELATED
from tests.support.turns import CLOSING_TEXT, THOUGHT, Turn


@pytest.fixture
def thinking(serve, bedrock, agent):
    def start(*options, **settings):
        bedrock.thinks, made = True, agent(serve(*options), **settings)
        made.think()
        return made

    return start


def thoughts(request):
    blocks = [block for message in request.body["messages"] for block in message["content"]]
    return [block["reasoningContent"] for block in blocks if "reasoningContent" in block]


def drops(request):
    return "drop_block" in json.dumps(request.body.get("additionalModelRequestFields"))


def test_reasoning_survives_a_tool_loop_on_a_frozen_list(thinking, bedrock):
    bedrock.script = [Turn([REFUND_PLAN[0]], "Looking."), REFUND_PLAN[1:]]
    agent = thinking(*MASK)
    assert agent.run() == (REFUND_PLAN, CLOSING_TEXT)
    assert [len(thoughts(request)) for request in bedrock.requests] == [0, 1, 2]
    assert agent.ask("Now read the spreadsheet").reasoning == THOUGHT
    assert len({tuple(request.tool_names) for request in bedrock.requests}) == 1
    assert (agent.reason, bedrock.refusals) == ("signed thinking", [])
    assert (any(map(drops, bedrock.requests)), bedrock.last.finder) == (False, "find_tools")


def test_the_reasoning_of_an_attempt_that_missed_never_reaches_the_client(thinking, bedrock):
    bedrock.script = [Turn([UNRELATED], "One moment.")]
    agent = thinking(*MASK)
    reply = agent.ask()
    assert (reply.reasoning, reply.text, agent.step().text) == (
        THOUGHT,
        "One moment.",
        CLOSING_TEXT,
    )
    assert (len(thoughts(bedrock.last)), drops(bedrock.last), bedrock.refusals) == (1, False, [])


def test_recovery_changes_a_frozen_list_with_drop_block_and_is_counted(thinking, bedrock, records):
    bedrock.script = ["search_orders", UNRELATED]
    assert thinking(*MASK).run() == (["search_orders", UNRELATED], CLOSING_TEXT)
    assert [*map(drops, bedrock.requests)] == [False, False, True, True]
    assert [record.get("thinking_dropped") for record in records()] == [None, True, None]
    assert bedrock.refusals == []


def test_a_lost_session_shows_every_tool_and_drops_the_reasoning(
    thinking, bedrock, serve, records, tmp_path
):
    bedrock.script = ["search_orders", "create_refund"]
    agent = thinking(*MASK)
    agent.ask()
    agent.gateway = serve(*MASK, "--state", str(tmp_path))
    agent.client = agent.connect(None)
    assert (agent.step().names, agent.reason) == (["create_refund"], "session lost")
    assert (bedrock.last.tool_names, records()[-1]["thinking_dropped"]) == (NAMES, True)
    assert (agent.step().text, len(bedrock.refusals)) == (CLOSING_TEXT, 1)


def test_a_model_that_does_not_bind_its_reasoning_is_not_frozen(thinking, bedrock):
    bedrock.script = ["search_orders"]
    agent = thinking(*MASK, model="us.anthropic.claude-sonnet-4-6")
    agent.run()
    agent.ask("Now switch the beta feature flag on")
    assert (UNRELATED in bedrock.last.tool_names, agent.reason) == (True, "shortlist")
    assert (len(thoughts(bedrock.last)) > 0, bedrock.refusals) == (True, [])


@pytest.mark.parametrize("kind", [OpenAIAgent, ConverseAgent])
def test_a_miss_after_reasoning_has_gone_out_breaks_no_later_step(serve, bedrock, brief_hold, kind):
    agent, seen = kind(serve(*MASK), streams=True), threading.Event()
    agent.on_event = lambda event: "Hmm" in json.dumps(event) and seen.set()
    agent.think()

    def pause(event):
        assert "find_tools" not in json.dumps(event) or seen.wait(30)

    bedrock.thinks, bedrock.script = True, [Turn([UNRELATED], "Hmm", pause=pause)]
    reply = agent.ask()
    assert (reply.reasoning, reply.text, reply.names) == (THOUGHT, "Hmm", [UNRELATED])
    assert agent.step().text == CLOSING_TEXT


def test_an_openai_compatible_models_reasoning_goes_back_to_it(serve, openai_server):
    openai_server.thinks, openai_server.script = True, ["search_orders"]
    for streams in (False, True):
        openai_server.script = ["search_orders"]
        ConverseAgent(serve("--upstream", openai_server.url), streams=streams).run()
        assert openai_server.last.body["messages"][1]["reasoning_content"] == THOUGHT
