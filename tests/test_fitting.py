"""A translated request is one that its model accepts, and a translated answer loses nothing."""

import base64
import json

import pytest

from tests.support.agents import ConverseAgent, OpenAIAgent
from tests.support.samples import MODEL, assistant, exchange, function, tool_call, user
from tests.support.standins import aws_error
from tests.support.turns import CLOSING_TEXT, Turn

HAIKU_4_5 = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
JPEG, GIF = (
    base64.b64encode(start + bytes(20)).decode() for start in (b"\xff\xd8\xff\xe0", b"GIF89a")
)
TOOL = function("a")


@pytest.fixture
def chat(serve, bedrock):
    """Sends a Chat Completions request to Bedrock, and gives its headers and what Bedrock got."""
    gateway = serve()

    def send(**fields):
        response = gateway.post(
            "/v1/chat/completions", {"model": MODEL, "messages": [user("Hi")]} | fields
        )
        assert (response.status_code, bedrock.refusals) == (200, []), response.text
        return response.headers, bedrock.last.body

    return send


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


@pytest.mark.parametrize(
    ("model", "fields", "dropped"),
    [
        (MODEL, {"top_p": 1}, "top_p"),
        (MODEL, {"temperature": 0}, "temperature"),
        (MODEL, {"temperature": 0.2, "top_p": 0.9}, "temperature, top_p"),
        (HAIKU_4_5, {"temperature": 0.2, "top_p": 0.9}, "top_p"),
        (
            HAIKU_4_5,
            {"reasoning_effort": "medium", "tools": [TOOL], "tool_choice": "required"},
            "reasoning_effort",
        ),
        (
            HAIKU_4_5,
            {"reasoning_effort": "low", "tools": [TOOL], "messages": [user("Hi"), *exchange("a")]},
            "reasoning_effort",
        ),
    ],
)
def test_what_the_model_cannot_take_is_left_out_and_named(chat, model, fields, dropped):
    headers, sent = chat(model=model, **fields)
    assert headers["x-toolmask-dropped"] == dropped
    assert ("topP" in sent["inferenceConfig"], "budget_tokens" in str(sent)) == (False, False)


def test_a_budget_for_thinking_leaves_room_for_the_answer(chat):
    _, sent = chat(model=HAIKU_4_5, reasoning_effort="medium", max_tokens=4096)
    assert sent["additionalModelRequestFields"]["thinking"]["budget_tokens"] == 2048


def test_rules_that_structured_output_lacks_move_into_descriptions(chat):
    properties = {
        "age": {"type": "integer", "minimum": 0},
        "name": {"type": "string", "maxLength": 9, "description": "Short."},
    }
    asked = {"name": "n", "schema": {"type": "object", "properties": properties}}
    _, sent = chat(response_format={"type": "json_schema", "json_schema": asked})
    assert json.loads(sent["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]) == {
        "type": "object",
        "properties": {
            "age": {"type": "integer", "description": "{minimum: 0}"},
            "name": {"type": "string", "description": "Short.\n\n{maxLength: 9}"},
        },
        "additionalProperties": False,
    }


def test_a_cache_point_keeps_its_hour(chat):
    part = {
        "type": "text",
        "text": "Be brief.",
        "cache_control": {"type": "ephemeral", "ttl": "1h"},
    }
    _, sent = chat(messages=[{"role": "system", "content": [part]}, user("Hi")], tools=[TOOL])
    assert sent["system"] == [
        {"text": "Be brief."},
        {"cachePoint": {"type": "default", "ttl": "1h"}},
    ]


def test_a_system_message_stays_in_its_place(chat):
    opening = [
        {"role": "system", "content": "Be brief."},
        user("Hi"),
        assistant("Hello"),
        user("And?"),
    ]
    _, before = chat(messages=opening)
    _, after = chat(messages=[*opening, {"role": "system", "content": "Now in French."}])
    assert (after["system"], after["messages"][:2]) == (before["system"], before["messages"][:2])
    assert "Now in French." in after["messages"][2]["content"][1]["text"]


@pytest.mark.parametrize(
    ("label", "data", "form"),
    [("image/jpg", JPEG, "jpeg"), ("IMAGE/GIF", GIF, "gif"), ("image/png", JPEG, "jpeg")],
)
def test_an_image_has_the_format_of_its_bytes(chat, label, data, form):
    _, sent = chat(messages=[user([image(f"data:{label};base64,{data}")])])
    assert sent["messages"][0]["content"] == [
        {"image": {"format": form, "source": {"bytes": data}}}
    ]


@pytest.mark.parametrize(
    ("model", "is_inside"), [(MODEL, True), ("openai.gpt-oss-120b-1:0", False)]
)
def test_an_image_in_a_result_goes_beside_it_where_the_model_needs_that(chat, model, is_inside):
    history = [user("Hi"), *exchange("a", [image(f"data:image/gif;base64,{GIF}")])]
    _, sent = chat(model=model, messages=history, tools=[TOOL])
    result, *beside = sent["messages"][2]["content"]
    assert (GIF in str(result), GIF in str(beside)) == (is_inside, not is_inside)


@pytest.mark.parametrize(("copies", "text"), [(0, "(no result)"), (2, "ok")])
def test_each_call_gets_exactly_one_result(chat, copies, text):
    call, result = exchange("a")
    _, sent = chat(messages=[user("Hi"), call, *[result] * copies, user("And?")], tools=[TOOL])
    expected = {"toolResult": {"toolUseId": "call_1", "content": [{"text": text}]}}
    assert sent["messages"][2]["content"][:2] == [expected, {"text": "And?"}]


@pytest.mark.parametrize("model", ["us.meta.llama4-scout-17b-instruct-v1:0", "other.model"])
def test_a_model_that_cannot_stream_tools_answers_whole_as_a_stream(serve, bedrock, model):
    refusal = aws_error(
        400, "ValidationException", "This model doesn't support tool use in streaming mode."
    )
    bedrock.respond = lambda received: (
        refusal if received.path.endswith("-stream") else Turn([("a", {"n": 1})])
    )
    assert OpenAIAgent(serve(), streams=True, tools=[TOOL], model=model).ask().calls == [
        ("a", {"n": 1})
    ]


def completion(**message):
    usage = {"prompt_tokens": 3, "completion_tokens": 1}
    return 200, {}, {"choices": [{"message": {"role": "assistant"} | message}], "usage": usage}


def test_arguments_may_be_an_object_and_content_a_list(serve, openai_server):
    content = [{"type": "text", "text": "On "}, {"type": "text", "text": "it."}]
    openai_server.script = [
        completion(content=content, tool_calls=[tool_call("a", arguments={"n": 1})])
    ]
    reply = ConverseAgent(serve("--upstream", openai_server.url), tools=[TOOL]).ask()
    assert (reply.text, reply.calls) == ("On it.", [("a", {"n": 1})])


def test_a_providers_opaque_field_is_replayed_for_a_client_of_another_protocol(
    serve, openai_server
):
    call = tool_call("a") | {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    openai_server.script = [completion(tool_calls=[call])]
    assert ConverseAgent(serve("--upstream", openai_server.url), tools=[TOOL]).run() == (
        ["a"],
        CLOSING_TEXT,
    )
    assert openai_server.last.body["messages"][1]["tool_calls"] == [call]
