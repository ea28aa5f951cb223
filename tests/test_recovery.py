"""A model that needs a hidden tool gets it, and the client never knows."""

import json

import openai
import pytest

from tests.support.agents import ConverseAgent, OpenAIAgent
from tests.support.samples import MASK, NAMES, TOOLS, UNRELATED, function
from tests.support.standins import throttled
from tests.support.turns import CLOSING_TEXT, Turn
from toolmask.carriers.finder import FINDER, FINDER_TOKENS, searcher
from toolmask.protocols.chat.view import CHAT
from toolmask.protocols.converse.view import CONVERSE
from toolmask.protocols.messages.view import MESSAGES
from toolmask.protocols.responses.view import RESPONSES
from toolmask.protocols.tools import read_tools

FLAG = {"key": "beta", "environment": "staging", "enabled": True}
ONE_CALL = (120, 20, 5)


def times(calls):
    """The input is the last call's, and the output that of all."""
    return *ONE_CALL[:2], calls * ONE_CALL[2]


@pytest.fixture
def masked(serve, upstream, agent):
    model, option = upstream
    return model, agent(serve(*MASK, *option))


def test_find_tools_widens_the_list_and_repeats_the_original_request(masked, records):
    model, agent = masked
    model.script = [Turn([(UNRELATED, FLAG)], need="switch a feature on for some users")]
    reply = agent.ask()
    first, second = model.requests
    assert (reply.calls, reply.tokens) == ([(UNRELATED, FLAG)], times(2))
    assert set(first.tool_names) < set(second.tool_names) < set(NAMES)
    assert second.body["messages"] == first.body["messages"]
    assert "find_tools" not in json.dumps(agent.messages)
    assert agent.reason == "recovery"
    assert agent.headers["x-toolmask-shown"] == str(len(second.tool_names))
    (record,) = records()
    assert (record["recoveries"], record["model_calls"], record["missed"]) == (1, 2, [UNRELATED])


def test_the_second_miss_shows_everything(masked):
    model, agent = masked
    model.script = [Turn([UNRELATED], need="read a spreadsheet")]
    reply = agent.ask()
    assert (reply.names, reply.tokens) == ([UNRELATED], times(3))
    assert (model.last.tool_names, model.last.finder) == (NAMES, None)


def test_beside_a_real_call_neither_is_lost_or_doubled(masked):
    model, agent = masked
    model.script = [Turn(["search_orders", UNRELATED], text="On it, one moment.")]
    reply = agent.ask()
    assert (reply.names, reply.text) == (["search_orders", UNRELATED], "On it, one moment.")
    assert (reply.finish in ("tool_calls", "tool_use"), reply.tokens) == (True, times(2))


@pytest.mark.parametrize(
    ("again", "streamed"),
    [
        ("Let me see. Found it.", "Let me see. Found it."),
        ("Let us go.", "Let me see.\n\nLet us go."),
    ],
)
def test_text_that_was_sent_stays_and_is_continued(masked, again, streamed):
    model, agent = masked
    ask = ("find_tools", {"need": "set a feature flag"})
    model.script = [Turn([ask], "Let me see.", blind=True), Turn([UNRELATED], again)]
    reply = agent.ask()
    assert (reply.text, reply.names) == (streamed if agent.streams else again, [UNRELATED])


def test_a_retry_that_needs_no_tool_after_all_finishes_as_text(masked):
    model, agent = masked
    model.script = [Turn([("find_tools", {})], blind=True)]
    reply = agent.ask()
    assert (reply.text, reply.calls, reply.finish in ("stop", "end_turn")) == (
        CLOSING_TEXT,
        [],
        True,
    )


def test_a_hidden_call_passes_if_its_arguments_fit(masked, records):
    model, agent = masked
    model.script = [Turn([(UNRELATED, FLAG)], blind=True)]
    assert agent.ask().calls == [(UNRELATED, FLAG)]
    (record,) = records()
    assert (record["missed"], record["hidden_calls"], record["model_calls"]) == ([UNRELATED], 1, 1)


def test_a_hidden_call_with_guessed_arguments_is_retried_with_the_tool_shown(masked):
    model, agent = masked
    model.script = [Turn([(UNRELATED, {"flag": 1})], blind=True), Turn([(UNRELATED, FLAG)])]
    assert agent.ask().calls == [(UNRELATED, FLAG)]
    assert [UNRELATED in request.tool_names for request in model.requests] == [False, True]


def test_checking_arguments_fetches_no_reference(serve, bedrock, openai_server, monkeypatch):
    fetched = []
    monkeypatch.setattr("tests.support.standins._Handler.do_GET", lambda h: fetched.append(h.path))
    schema = {"type": "object", "properties": {"a": {"$ref": f"{openai_server.url}/schema"}}}
    tools = [*TOOLS, function("polish_mirror", "Polishes the telescope.", parameters=schema)]
    bedrock.script = [Turn([("polish_mirror", {"a": 1})], blind=True)] * 2
    assert OpenAIAgent(serve(*MASK), tools=tools).ask().names == ["polish_mirror"]
    assert (fetched, len(bedrock.requests)) == ([], 1)


def test_a_name_that_is_no_tools_passes_as_it_would_without_the_gateway(serve, bedrock, records):
    bedrock.script = [Turn(["made_up"], blind=True)]
    assert ConverseAgent(serve(*MASK)).ask().names == ["made_up"]
    assert "made_up" not in str(records())


@pytest.mark.slow
def test_misses_and_faults_share_one_budget(masked):
    model, agent = masked
    model.script = [throttled(), throttled(), Turn([UNRELATED], need="read a spreadsheet")]
    assert agent.ask().names == [UNRELATED]
    assert [request.finder for request in model.requests] == ["find_tools"] * 3 + [None]


def test_pinned_tools_are_always_shown(serve, bedrock):
    gateway = serve("--pin", "*_feature_flag*,lookup_employee")
    pinned = {UNRELATED, "list_feature_flags", "lookup_employee"}
    OpenAIAgent(gateway).ask()
    assert pinned < set(bedrock.last.tool_names) < set(NAMES)
    answer = gateway.post("/v1/select", {"messages": "Refund order 1", "tools": TOOLS}).json()
    assert pinned < {tool["function"]["name"] for tool in answer["tools"]}


def test_a_users_own_find_tools_still_works(serve, bedrock, agent):
    own = function("find_tools", "Lists the garden tools in the shed.")
    bedrock.script = ["find_tools", UNRELATED]
    calls, _ = agent(serve(*MASK), tools=[*TOOLS, own]).run()
    assert (calls, bedrock.last.finder) == (["find_tools", UNRELATED], "find_tools_2")


def test_strict_arguments_are_checked_where_bedrock_does_not(serve, bedrock):
    tool = TOOLS[NAMES.index(UNRELATED)]
    agent = OpenAIAgent(serve(), tools=[tool | {"function": tool["function"] | {"strict": True}}])
    bedrock.script = [UNRELATED, Turn([(UNRELATED, FLAG)])]
    assert agent.ask().calls == [(UNRELATED, FLAG)]
    bedrock.script = [UNRELATED] * 9
    with pytest.raises(openai.APIStatusError, match=f"424.*{UNRELATED} do not fit"):
        agent.step()
    assert len(bedrock.script) == 6


def test_several_choices_get_every_tool(serve, openai_server):
    agent = OpenAIAgent(serve(*MASK, "--upstream", openai_server.url))
    agent.fields["n"] = 2
    agent.ask()
    assert (openai_server.last.tool_names, agent.reason) == (NAMES, "several choices")


@pytest.mark.parametrize("wire", [CHAT, CONVERSE, MESSAGES, RESPONSES])
def test_the_policy_knows_the_size_of_find_tools(wire):
    (tool,) = read_tools([wire.definition(searcher(FINDER))])
    assert tool.tokens == pytest.approx(FINDER_TOKENS, abs=10)
