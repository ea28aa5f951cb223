"""Each model is treated as what it is, and one that we do not know is treated cautiously."""

import json
from urllib.parse import quote

import pytest

from tests.support.agents import AGENTS, ConverseAgent, OpenAIAgent, ResponsesAgent
from tests.support.logs import invoke
from tests.support.prompt_cache import PromptCache
from tests.support.samples import MODEL, REFUND, TOOLS, function, user
from tests.support.scenes import FLAG
from tests.support.standins import StandIn, aws_error
from tests.support.turns import CLOSING_TEXT, Turn
from toolmask.models.profiles import ModelProfiles

CHAT, GPT = "/v1/chat/completions", "us.openai.gpt-5.6-terra"
ARN = "arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/abc"


@pytest.mark.parametrize(
    "name",
    [
        "sonnet-4-5-20250929-v1:0",
        "opus-4-1-20250805-v1:0",
        "opus-4-6-v1",
        "opus-4-8",
        "opus-5-5",
        "fable-5",
    ],
)
def test_every_claude_gets_cache_points_and_a_price(serve, bedrock, records, name):
    ConverseAgent(serve(), model=f"us.anthropic.claude-{name}").ask()
    assert "cachePoint" in str(bedrock.last.body) or "cache_control" in str(bedrock.last.body)
    (record,) = records()
    assert (record["cost_usd"] > 0, "no_profile" in record) == (True, False)


@pytest.mark.slow
def test_a_later_model_is_treated_as_the_latest_of_its_family(serve, bedrock, records, caplog):
    gateway, model = serve(), "us.anthropic.claude-sonnet-5-7"
    for _ in range(2):
        gateway.post(CHAT, {"model": model, "messages": [user("Hi")], "temperature": 0})
    assert "disabled" not in str(bedrock.last.body)  # As Sonnet 5 would have been told.
    assert "temperature" not in str(bedrock.last.body)
    assert [record["no_profile"] for record in records()] == [True, True]
    assert caplog.text.count("has no profile") == 1
    bedrock.script, bedrock.cache = ["get_weather"], PromptCache()
    assert (
        f"{model} has no profile"
        in invoke("doctor", gateway.url, "--model", model, "--quick").output
    )


@pytest.mark.parametrize(
    "model", ["claude-sonnet-4-5", "claude-opus-5-5", "anthropic/claude-haiku-4.5"]
)
def test_anthropics_own_ids_have_prices(serve, openai_server, records, model):
    OpenAIAgent(serve("--upstream", openai_server.url), model=model).ask()
    assert records()[0]["cost_usd"] > 0


def test_a_forced_choice_is_not_routed_to_opus_5_5(serve, bedrock):
    gateway = serve("--small-model", MODEL, "--large-model", "us.anthropic.claude-opus-5-5")
    body = {
        "model": MODEL,
        "messages": [user("Hello there")],
        "tools": TOOLS,
        "tool_choice": "required",
    }
    assert gateway.post(CHAT, body).headers["x-toolmask-model"] == MODEL


@pytest.mark.parametrize("asks", [False, True])
def test_a_streams_cost_is_logged_whether_or_not_the_client_asks_for_usage(
    serve, openai_server, records, asks
):
    body = {"model": "gpt-4o", "messages": [user(REFUND)], "stream": True}
    body |= {"stream_options": {"include_usage": True}} if asks else {}
    response = serve("--upstream", openai_server.url).post(CHAT, body)
    assert ("usage" in response.text, records()[0].get("cost_usd", 0) > 0) == (asks, True)


def test_a_server_that_refuses_to_report_usage_is_asked_once(serve, openai_server):
    def respond(received):
        refusal = 422, {}, {"error": {"message": "stream_options: extra inputs are not permitted"}}
        return refusal if "stream_options" in received.body else []

    openai_server.respond, gateway = respond, serve("--upstream", openai_server.url)
    body = {"model": "gpt-4o", "messages": [user(REFUND)], "stream": True}
    assert [gateway.post(CHAT, body).status_code for _ in range(2)] == [200, 200]
    assert len(openai_server.requests) == 3


class ControlPlane(StandIn):
    is_allowed, look_ups = True, 0

    def get(self, path):
        assert path == f"/inference-profiles/{quote(ARN, safe='')}"
        self.look_ups += 1
        if not self.is_allowed:
            return aws_error(403, "AccessDeniedException", "not authorized")
        model = "arn:aws:bedrock:us-east-1::foundation-model/anthropic.claude-haiku-5-5"
        return 200, {}, {"models": [{"modelArn": model}]}


@pytest.mark.parametrize("is_allowed", [True, False])
def test_an_inference_profile_is_looked_up_once(
    serve, bedrock, records, caplog, monkeypatch, is_allowed
):
    with ControlPlane() as control:
        monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK", control.url)
        control.is_allowed, bedrock.strict, gateway = is_allowed, False, serve()
        for _ in range(2):
            gateway.post(CHAT, {"model": ARN, "messages": [user("Hi")], "tools": [function("a")]})
    assert (control.look_ups, "cachePoint" in json.dumps(bedrock.last.body)) == (1, is_allowed)
    assert ["cost_usd" in record for record in records()] == [is_allowed] * 2
    assert caplog.text.count("bedrock:GetInferenceProfile, or give it one with --profiles") == (
        not is_allowed
    )


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("deepseek.v3.2", {"has_cache": False, "searches": True, "input_price": 0.62}),
        ("zai.glm-5", {"has_cache": False, "is_known": True}),
        ("moonshotai.kimi-k2.5", {"has_cache": False, "is_known": True}),
        ("us.moonshotai.kimi-k3", {"carrier": "call_tool", "cache_points": "none"}),
        ("deepseek-chat", {"carrier": "list", "searches": True, "input_price": None}),
        ("Qwen/Qwen3.8-27B", {"carrier": "call_tool", "searches": True}),
        ("qwen.qwen3-coder-480b-a35b-v1:0", {"carrier": "list", "searches": True}),
        ("qwen3:4b", {"searches": False}),
        ("google.gemma-4-e2b", {"searches": False}),
        ("llama3.1:8b", {"searches": None}),
        ("us.amazon.nova-pro-v1:0", {"carrier": "list", "cache_maximum": 20_000}),
        ("gpt-35-turbo", {"carrier": "list", "thinking": "none"}),
        ("gpt-5.6", {"cache_seconds": 1800, "input_price": 5}),
        ("gpt-5.2-codex", {"cache_seconds": 300, "input_price": 1.75}),
        ("claude-opus-4-7", {"cache_minimum": 2048}),
        ("us.anthropic.claude-opus-4-7", {"cache_minimum": 4096}),
        ("us.anthropic.claude-opus-4-8", {"cache_minimum": 1024}),
        ("claude-opus-5", {"cache_minimum": 512}),
        ("claude-mythos-5", {"input_price": 10}),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", {"long_prompt_tokens": 200_000}),
    ],
)
def test_a_profile(model, expected):
    profile = ModelProfiles().of(model)
    assert {name: getattr(profile, name) for name in expected} == expected


def test_a_profile_may_still_name_no_carrier(serve, bedrock):
    agent = ConverseAgent(serve("--profiles", '{"haiku": {"carrier": "none"}}'))
    agent.ask()
    assert (agent.reason, bedrock.last.path.endswith("/converse")) == ("signed thinking", True)


@pytest.mark.parametrize("client", ["chat", "converse", "messages"])
def test_ergo_gets_one_plain_cache_point(serve, bedrock, client):
    agent = AGENTS[client](serve(), model="us.amazon.ergo-1.0")
    agent.system = "Be brief."
    agent.ask()
    assert (str(bedrock.last.body).count("cachePoint"), bedrock.refusals) == (1, [])


@pytest.mark.parametrize(
    ("owner", "carrier"),
    [("openai", "additional_tools"), ("vllm", "call_tool"), ("llamacpp", "call_tool")],
)
def test_a_server_of_open_models_gets_no_carrier_of_a_makers(gpt, owner, carrier):
    gpt.model.owner = owner
    (agent := gpt.agent(ResponsesAgent)).ask()
    assert (agent.headers["x-toolmask-carrier"], gpt.model.refusals) == (carrier, [])


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("client", ["chat", "converse", "messages", "responses"])
def test_gpt_on_bedrock_is_reached_through_responses(claude, client, streams):
    claude.model.script = [Turn([FLAG])]
    gateway = claude.gateway("--aliases", f"{GPT}={ARN}")
    agent = claude.agent(AGENTS[client], gateway, model=GPT, streams=streams)
    assert agent.run() == ([FLAG[0]], CLOSING_TEXT)
    sent = {(request.path, request.body["model"]) for request in claude.model.requests}
    assert (sent, claude.model.refusals) == ({("/openai/v1/responses", GPT)}, [])
    assert agent.headers["x-toolmask-carrier"] == "additional_tools"


@pytest.mark.parametrize("cause", ["no route", "a field that it lacks", "a refusal"])
def test_gpt_on_bedrock_goes_through_converse_where_it_must(claude, monkeypatch, cause):
    monkeypatch.setattr(claude.model, "has_responses", cause != "no route")
    claude.model.script, claude.model.thinks = [Turn([FLAG])], False
    agent = claude.agent(OpenAIAgent, model=GPT)
    agent.fields |= {"stop": ["END"]} if cause == "a field that it lacks" else {}
    claude.model.refuses = ["role"] * (cause == "a refusal")  # Every request has that.
    assert agent.run() == ([FLAG[0]], CLOSING_TEXT)
    assert claude.model.last.path.endswith("/converse")
    assert cause == "a refusal" or agent.headers["x-toolmask-carrier"] == "call_tool"
