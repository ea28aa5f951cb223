"""Each model is treated as what it is, and one that we do not know is treated cautiously."""

import json
from urllib.parse import quote

import pytest

from tests.support.agents import ConverseAgent, OpenAIAgent
from tests.support.logs import invoke
from tests.support.prompt_cache import PromptCache
from tests.support.samples import MODEL, REFUND, TOOLS, function, user
from tests.support.standins import StandIn, aws_error

CHAT = "/v1/chat/completions"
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
