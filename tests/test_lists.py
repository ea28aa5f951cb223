"""A plain list, for a model that searches, one that does not, and one that we do not know."""

import json
from itertools import pairwise

import pytest

from tests.support.agents import AGENTS, ConverseAgent, OpenAIAgent
from tests.support.prompt_cache import PromptCache
from tests.support.samples import NAMES, REFUND, REFUND_PLAN, TOOLS, UNRELATED, function
from tests.support.scenes import FAR, FARTHER, FLAG
from tests.support.turns import CLOSING_TEXT, Turn

NO_CACHE, CACHED, UNKNOWN = "deepseek.v3.2", "deepseek-v3.2", "acme-1"
LONG = [function(f["function"]["name"], f["function"]["description"] * 40) for f in TOOLS]


@pytest.fixture
def hosted(serve, openai_server, clock):
    """Starts a gateway in front of a server with an automatic cache."""
    openai_server.cache = PromptCache(clock, write=1)
    return lambda *options: serve("--upstream", openai_server.url, *options, clock=clock)


def converse(gateway, model, clock, number, plan=(UNRELATED,), **settings):
    """One conversation with an unknown model, whose plan the ranking does not foresee."""
    clock.now += 40
    agent = OpenAIAgent(gateway, model=UNKNOWN, tools=LONG, **settings)
    model.respond = lambda _: Turn([*plan[len(agent.messages) // 2 :][:1]], "Looking.")
    agent.system = "Be kind. " * 4000
    return agent, agent.run(f"{REFUND} {number}")[0]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("client", ["chat", "converse", "messages", "responses"])
def test_a_loop_runs_through_a_list(any_protocol, client, streams):
    scene = any_protocol("list", "claude-sonnet-4-6")
    scene.model.thinks = False
    scene.model.script = [Turn([FLAG], "One moment."), Turn([FAR, FARTHER]), Turn([FLAG])]
    agent = AGENTS[client](scene.gateway(), streams=streams, model=scene.name)
    assert agent.run() == ([UNRELATED, FAR, FARTHER, UNRELATED], CLOSING_TEXT)
    assert (agent.headers["x-toolmask-carrier"], scene.model.refusals) == ("list", [])
    assert (len(scene.model.requests), "find_tools" in str(agent.messages)) == (6, False)


def test_with_no_cache_the_list_is_chosen_anew_and_keeps_what_was_asked_for(serve, bedrock):
    bedrock.script = [Turn([UNRELATED], ahead=(FAR,)), [], [], FAR]
    agent = ConverseAgent(serve(), model=NO_CACHE)
    agent.run()
    agent.ask("Who is on call?")
    assert agent.ask("Thanks").names == [FAR]
    sent = [set(request.tool_names) for request in bedrock.requests]
    assert ("get_on_call" in sent[3] - sent[0], bool(sent[2] - sent[3])) == (True, True)
    assert max(len(request.tool_names) for request in bedrock.requests) < 25
    assert len(bedrock.requests) == 5  # One search.
    assert all(name in str(bedrock.last.api.tools()[0]) for name in NAMES)


def test_with_a_cache_the_list_only_grows_behind_the_names(hosted, openai_server):
    gateway, openai_server.script = hosted(), [*REFUND_PLAN, UNRELATED, FAR]
    OpenAIAgent(gateway, model=CACHED, tools=LONG).run()
    sent = [request.body["tools"] for request in openai_server.requests]
    assert all(b[: len(a)] == a for a, b in pairwise(sent))
    assert (sent[0][0]["function"]["name"], len(sent[-1]) < 25) == ("find_tools", True)
    assert sent[1] == sent[2]  # It does not change at each step.
    reply = OpenAIAgent(gateway, model=CACHED, tools=LONG).ask("Who is on call?")
    assert (openai_server.last.body["tools"][0], reply.tokens[1] > 500) == (sent[0][0], True)


def test_a_model_that_asks_for_what_it_has_is_told_so(serve, bedrock):
    search = Turn([("find_tools", {"names": ["create_refund"]})], blind=True)
    bedrock.respond = lambda r: "create_refund" if "added no tool" in str(r.body) else search
    assert ConverseAgent(serve(), model=NO_CACHE).ask().names == ["create_refund"]
    assert (len(bedrock.requests), len(bedrock.last.tool_names) < 25) == (2, True)


@pytest.mark.parametrize("policy", ["cheapest", "every-step"])
def test_a_small_model_gets_a_long_list_and_nothing_else(serve, bedrock, policy):
    gateway, bedrock.script = serve("--policy", policy), [*REFUND_PLAN]
    agent = ConverseAgent(gateway, model="mistral.ministral-3-3b-instruct")
    assert agent.run()[0] == REFUND_PLAN
    assert {request.finder for request in bedrock.requests} == {None}
    sizes = [len(request.tool_names) for request in bedrock.requests]
    assert 24 <= min(sizes) < len(NAMES)


def test_an_unknown_model_earns_a_tight_list_by_asking(hosted, openai_server, clock):
    profiles = "--profiles", json.dumps({UNKNOWN: {"cache_read": 1}})
    gateway = hosted(*profiles)
    openai_server.cache = PromptCache(minimum=10**9)
    converse(gateway, openai_server, clock, 0, REFUND_PLAN)
    assert min(len(request.tool_names) for request in openai_server.requests) >= 24
    assert openai_server.requests[0].loads_by_name
    converse(gateway, openai_server, clock, 1)
    for replica in (gateway, hosted(*profiles)):
        converse(replica, openai_server, clock, 2, REFUND_PLAN)
        assert len(openai_server.last.tool_names) < 20


def test_a_search_for_nothing_earns_nothing(hosted, openai_server, clock):
    gateway = hosted("--profiles", json.dumps({UNKNOWN: {"cache_read": 1}}))
    openai_server.cache = PromptCache(minimum=10**9)
    openai_server.script = [Turn([("find_tools", {"names": [FAR]})], blind=True), "search_orders"]
    for text in (REFUND, f"{REFUND}!"):
        OpenAIAgent(gateway, model=UNKNOWN).ask(text)
    assert len(openai_server.last.tool_names) >= 24


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("searches", [False, True])
def test_a_model_that_gets_all_tools_is_tried_and_never_harmed(
    hosted, openai_server, clock, records, searches, streams
):
    gateway, openai_server.searches = hosted(), searches
    for number in range(14 if searches else 45):
        agent, calls = converse(
            gateway, openai_server, clock, number, [UNRELATED] * 7, streams=streams
        )
        assert (calls, agent.messages[1]["content"]) == ([UNRELATED] * 7, "Looking.")
    trials = [r for r in openai_server.requests if r.finder and not r.tool_names]
    assert records()[-1].get("carrier") == ("list" if searches else None)
    assert searches or (len(trials), openai_server.last.finder) == (3, None)


def test_a_model_that_was_said_to_search_and_never_does_loses_its_tight_list(serve, bedrock, clock):
    gateway, sizes = serve("--no-learn", clock=clock), []
    for number in range(70):
        ConverseAgent(gateway, model=NO_CACHE).ask(f"Sort out that business of {number} please")
        sizes.append(len(bedrock.last.tool_names))
    assert (sizes[0] < 20, sizes[-1] >= 24) == (True, True)


@pytest.mark.parametrize("counts_cache", [True, False])
def test_a_cache_that_is_never_read_is_not_believed_in(hosted, openai_server, clock, counts_cache):
    """A server that leaves the count out may well have a cache."""
    openai_server.cache, openai_server.counts_cache = PromptCache(minimum=10**9), counts_cache

    def reason(gateway):
        openai_server.script, clock.now = ["search_orders"] * 7, clock.now + 40
        (agent := OpenAIAgent(gateway, model=CACHED)).system = "Be kind. " * 9000
        agent.run(f"{REFUND} {clock.now}")
        return agent.reason

    reason(hosted())
    gateway = hosted()
    assert reason(gateway) == ("shortlist" if counts_cache else "all tools cheaper")
    openai_server.cache = PromptCache(clock, write=1)
    reason(gateway)
    assert reason(gateway) == "all tools cheaper"
