"""`toolmask doctor`, against a gateway on loopback."""

import json
import re
import time

import pytest
from click.testing import CliRunner

from tests.support.environment import CLOSED_PORT_URL
from tests.support.prompt_cache import PromptCache
from tests.support.samples import MODEL, user
from tests.support.standins import aws_error
from tests.support.turns import Cut, Turn
from toolmask.cli.main import toolmask
from toolmask.models.profiles import ModelProfiles

KEY = "a-key-of-16-characters"


def doctor(url, *options, key=KEY):
    result = CliRunner().invoke(toolmask, ["doctor", url, *options], env={"TOOLMASK_KEY": key})
    return result.exit_code, result.stdout


@pytest.fixture
def url(serve, monkeypatch):
    monkeypatch.setattr("toolmask.operations.doctor.LONG_STREAM_SECONDS", 0.5)
    return serve("--keys", KEY, "--models", MODEL).url


@pytest.mark.slow
def test_a_sound_gateway_passes_every_check(url, bedrock):
    counting = Turn(text="12345" * 400, pause=lambda _: time.sleep(0.05))
    bedrock.thinks, bedrock.script = (
        True,
        ["get_weather", [], "weigh_pallet", "insure_keg", counting, counting],
    )
    bedrock.cache = PromptCache()
    status, printed = doctor(f"{url}/v1/")
    assert (status, printed.count("\nok "), "with signed thinking" in printed) == (0, 8, True)
    assert "tool_addition is accepted" in printed and "signed thinking survived" in printed
    assert len(bedrock.refusals) == 1  # So the change of list was really put to the test.


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("is not authorized to perform bedrock:InvokeModel on project/default", "look for an SCP"),
        ("is not authorized to perform aws-marketplace:Subscribe", "Have an administrator"),
        ("The provided model identifier is invalid.", "list-inference-profiles"),
    ],
)
def test_a_refusal_of_bedrocks_comes_with_what_to_fix(url, bedrock, message, advice):
    bedrock.script = [aws_error(403, "AccessDeniedException", message)]
    status, printed = doctor(url)
    assert (status, message in printed, advice in printed) == (1, True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("ignored", "carrier was ignored"),
        ("uncached", "cache was not read"),
    ],
)
def test_a_carrier_that_does_not_work_fails(url, bedrock, fault, finding):
    bedrock.script, bedrock.cache = (
        [[], "weigh_pallet", "insure_keg"],
        PromptCache(seconds=300 * (fault != "uncached")),
    )
    bedrock.ignores = "additions" * (fault == "ignored")
    status, printed = doctor(url, "--quick")
    assert (status, finding in printed, "another carrier" in printed) == (1, True, True)


@pytest.mark.slow
def test_a_carrier_that_stands_in_for_a_refused_one_passes(url, bedrock):
    calls = [Turn([(name, {"serial": "1"})]) for name in ("weigh_pallet", "insure_keg")]
    bedrock.script, bedrock.cache, bedrock.refuses = [[], *calls], PromptCache(), ["defer_loading"]
    status, printed = doctor(url, "--quick")
    assert (status, "call_tool is accepted, in place of the model's own" in printed) == (0, True)


@pytest.mark.parametrize(
    ("habit", "profile"),
    [
        ("able", {"searches": True, "carrier": "call_tool", "text_arguments": False}),
        ("empties objects", {"searches": True, "carrier": "call_tool", "text_arguments": True}),
        ("cannot dispatch", {"searches": True, "carrier": "list"}),
        ("small", {"searches": False, "carrier": "list"}),
    ],
)
def test_a_models_habits_are_tried_and_printed_as_a_profile(serve, bedrock, habit, profile):
    def respond(received):
        if not (task := re.search(r"(?i)(insure|scrap|relabel)", str(received.body["messages"]))):
            return []
        name = next(n for n in ("insure_keg", "scrap_drum", "relabel_tray") if task[1].lower() in n)
        is_emptied = habit == "cannot dispatch" or "additionalProperties" in str(
            received.dispatcher
        )
        return Turn([(name, {} if is_emptied and habit != "able" else {"serial": "K-1"})])

    bedrock.respond, bedrock.searches = respond, habit != "small"
    printed = doctor(serve().url, "--quick", "--model", "acme.one")[1]
    (printed,) = re.findall("Its profile, for --profiles: (.*)", printed)
    assert json.loads(printed) == {"acme.one": profile}
    assert ModelProfiles(json.loads(printed)).of("acme.one").searches == profile["searches"]


@pytest.mark.slow
def test_a_cut_stream_fails(url, bedrock):
    def cut(event):
        if "messageStop" in event:
            raise Cut(cleanly=True)

    bedrock.script = [[], [], [], *[Turn(pause=cut)] * 2]
    bedrock.cache = PromptCache()
    status, printed = doctor(url)
    assert (status, printed.count("FAILED"), "called no tool" in printed) == (1, 2, True)


def test_a_wrong_key_or_address_is_named(url):
    assert "Set TOOLMASK_KEY" in doctor(url, key="wrong")[1]
    assert "Check the URL" in doctor(CLOSED_PORT_URL)[1]


@pytest.mark.parametrize(
    ("status", "said", "cure"),
    [
        (403, "anthropic.claude-haiku-5-5 is not available for this account.", "new accounts"),
        (403, "Model access is denied due to INVALID_PAYMENT_INSTRUMENT", "payment method"),
        (400, "Operation not allowed", "verify it"),
        (404, "Model use case details have not been submitted for this account.", "use-case form"),
        (403, "Denied, in words that nobody has seen", ""),
    ],
)
def test_a_refused_model_is_not_blamed_on_the_key_and_another_is_found(
    serve, bedrock, bucket, records, status, said, cure
):
    refusal = aws_error(status, "AccessDeniedException", said)
    bedrock.respond = lambda received: refusal if "5-5" in received.path else []
    gateway = serve("--models", f"{MODEL},us.amazon.nova-lite-v1:0")
    after, before = (
        CliRunner().invoke(toolmask, ["doctor", *url, "--quick"]).stdout
        for url in ([gateway.url], [])
    )
    assert (cure in after, "the key:" in after, cure in before) == (True, False, True)
    assert "A model that answers: us.amazon.nova-lite-v1:0" in after
    assert "Deploy with `-c models=us.anthropic.claude-haiku-4-5-20251001-v1:0`" in before
    gateway.post("/v1/chat/completions", {"model": MODEL, "messages": [user("Hello")]})
    assert records()[-1]["model_refused"]
