"""Encodings, caps, routing, profiles and the list of models."""

import json
from urllib.parse import unquote

import openai
import pytest

from tests.support.agents import ConverseAgent, OpenAIAgent
from tests.support.prompt_cache import PromptCache
from tests.support.samples import MASK, MODEL, NAMES, UNRELATED
from tests.support.turns import CLOSING_TEXT, Turn
from toolmask import InputError, SetupError
from toolmask.models.profiles import ModelProfiles

LARGE = "us.anthropic.claude-sonnet-5-5"
ROUTED = "--small-model", MODEL, "--large-model", LARGE, "--route-confidence", "0.5"
SURE, UNSURE = "Convert 30 dollars to another currency", "Hello there"


@pytest.mark.parametrize(
    ("encoding", "hides", "hint"),
    [
        ("hard", True, None),
        ("none", False, None),
        ("soft", False, r"\ncreate_refund\n"),
        ("weighted-hard", True, r"\ncreate_refund: 0."),
        ("weighted-soft", False, r"\ncreate_refund: 0."),
        ("demonstrations", False, r"\nCalls: search_orders, list_payments, create_refund\n"),
    ],
)
def test_each_encoding(serve, upstream, training_log, encoding, hides, hint):
    model, option = upstream
    gateway = serve(*MASK, *option, "--encoding", encoding, "--demonstrations", str(training_log))
    for kind in (OpenAIAgent, ConverseAgent):
        model.script = ["search_orders"]
        (agent := kind(gateway)).run()
        *earlier, last = map(json.dumps, model.last.body["messages"])
        assert (model.last.tool_names != NAMES) == hides
        assert hint in last if hint else "\\n" not in last
        assert last.count("Request: ") <= 5
        assert "\\n" not in str([earlier, agent.messages])


def test_a_hint_does_not_void_the_cache(serve, bedrock, clock):
    bedrock.script, bedrock.cache = ["search_orders"], PromptCache(clock)
    agent = OpenAIAgent(serve("--encoding", "soft", clock=clock))
    agent.ask("Refund this order. " * 200)
    assert agent.step().tokens[1] > 13_000


def test_demonstrations_need_logs(serve):
    with pytest.raises(SetupError, match="needs --demonstrations"):
        serve("--encoding", "demonstrations")


def test_the_cap_on_tools_keeps_the_best_and_holds_through_recovery(serve, bedrock, selector):
    bedrock.script = [Turn([UNRELATED])]
    agent = OpenAIAgent(serve("--max-tools", "3", "--pin", "lookup_employee"))
    assert agent.ask(SURE).names == [UNRELATED]
    assert {"convert_currency", "lookup_employee"} < set(bedrock.requests[0].tool_names)
    bedrock.script = [Turn(["read_document"], need="set a feature flag")]
    agent.ask(UNSURE)
    assert {len(request.tool_names) for request in bedrock.requests} == {3}
    assert bedrock.last.finder is None


def test_the_cap_on_context_hides_tools_and_leaves_messages_whole(serve, bedrock, clock):
    bedrock.cache = PromptCache(clock)
    agent = ConverseAgent(serve("--max-context-tokens", "2000"))
    assert (1700 < agent.ask(SURE).tokens[0] <= 2000, agent.reason) == (True, "capped")
    long = f"{SURE}. " * 400
    agent.ask(long)
    assert bedrock.last.tool_names == ["convert_currency"]
    assert bedrock.last.body["messages"][-1]["content"][0] == {"text": long}


@pytest.mark.parametrize(("text", "expected"), [(SURE, MODEL), (UNSURE, LARGE)])
def test_routing_names_the_model_that_answered(serve, upstream, agent, text, expected):
    model, option = upstream
    agent = agent(serve(*ROUTED, *option), model="auto")
    agent.ask(text)
    assert agent.answered_by == agent.headers["x-toolmask-model"] == expected
    assert expected in model.last.path + model.last.body.get("model", "")


def test_routing_stays_with_the_model_whose_reasoning_is_in_the_history(serve, bedrock):
    bedrock.thinks, agent = True, ConverseAgent(serve(*ROUTED))
    agent.ask(UNSURE)
    assert (agent.ask(SURE).text, agent.answered_by) == (CLOSING_TEXT, LARGE)


def test_routing_is_checked_at_the_start(serve):
    with pytest.raises(SetupError, match="needs both"):
        serve(*ROUTED[:2])
    with pytest.raises(SetupError, match=f"routed to {LARGE}"):
        serve(*ROUTED, "--models", MODEL)


def test_a_profiles_file_changes_prices_and_quirks(serve, bedrock, tmp_path, records):
    own = {"haiku-5-5": {"input_price": 1000, "output_price": 0, "cache_points": "none"}}
    (path := tmp_path / "profiles.json").write_text(json.dumps(own), encoding="utf-8-sig")
    OpenAIAgent(serve("--profiles", str(path))).ask()
    assert "cache_control" not in str(bedrock.last.body)
    assert bedrock.last.body["max_tokens"] == 32000
    assert records()[0]["cost_usd"] == pytest.approx((100 + 20 * 0.1) / 1000)


@pytest.mark.parametrize(
    ("own", "cause"),
    [
        ([], "must be an object"),
        ({"m": {"price": 1}}, "unknown field 'price'"),
        ({"m": {"cache_read": "0.1"}}, "cache_read in the profile 'm' must be a number"),
        ({"m": {"cache_read": None}}, "must be a number"),
        ({"m": {"max_tokens": -1}}, "whole number, 0 or more"),
        ({"m": {"forced_choice": 0}}, "true or false"),
        ({"m": {"thinking": "on"}}, "one of none, budget"),
    ],
)
def test_a_bad_profile_names_its_fault(own, cause):
    with pytest.raises(InputError, match=cause):
        ModelProfiles(own)


def test_prices_follow_the_kind_of_profile_and_the_length_of_the_prompt():
    regional, wide = (
        ModelProfiles().of(f"{p}.anthropic.claude-haiku-5-5") for p in ("us", "global")
    )
    assert (regional.dollars(1e6, 1000), wide.dollars(1e6, 1000)) == pytest.approx((0.11, 0.1))
    assert wide.dollars(0, 100_001, 1e6) == pytest.approx(2.5)


def test_the_list_of_models(serve, openai_server):
    def listed(*options):
        return [model.id for model in serve(*options).openai().models.list()]

    assert {MODEL, LARGE} < set(listed())
    assert listed("--models", "mine,*sonnet-5-5") == ["mine", LARGE]
    assert listed("--upstream", openai_server.url) == ["local", "org/other"]
    models = serve("--upstream", openai_server.url).openai().models
    assert models.retrieve("org/other").id == "org/other"
    with pytest.raises(openai.NotFoundError):
        models.retrieve("absent")


def test_an_alias_is_what_the_upstream_is_given(serve, upstream, agent):
    model, option = upstream
    target = "arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/claude"
    (agent := agent(serve(*option, "--aliases", f"{MODEL}={target}"))).ask()
    assert target in unquote(model.last.path) + model.last.body.get("model", "")
    assert agent.headers["x-toolmask-model"] == MODEL
