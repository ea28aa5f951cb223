"""Model calls through the server, with real clients in front and stand-ins behind."""

import base64
import json
import re

import openai
import pytest

from tests.support.samples import (
    CONVERSE_TOOLS,
    MASK,
    MODEL,
    NAMES,
    REFUND,
    REFUND_PLAN,
    TOOLS,
    UNRELATED,
    converse_exchange,
    user,
)
from tests.support.turns import CLOSING_TEXT

CHAT = {"model": MODEL, "messages": [user(REFUND)], "tools": TOOLS}
CONVERSE = {"messages": [user([{"text": REFUND}])], "toolConfig": {"tools": CONVERSE_TOOLS}}
PNG = b"\x89PNG\r\n\x1a\n"


def test_each_client_runs_a_masked_loop_on_each_upstream(serve, upstream, agent):
    model, option = upstream
    model.script = ["search_orders", ["create_refund", "send_email"]]
    assert agent(serve(*MASK, *option)).run() == (REFUND_PLAN, CLOSING_TEXT)
    assert len(model.requests) == 3
    assert all(len(request.tool_names) < len(TOOLS) / 2 for request in model.requests[:2])


def test_the_headers_say_what_was_done(serve, bedrock):
    headers = serve(*MASK).post("/v1/chat/completions", CHAT).headers
    assert headers["x-toolmask-shown"] == str(len(bedrock.last.tool_names))
    assert (headers["x-toolmask-offered"], headers["x-toolmask-reason"]) == ("110", "shortlist")


def test_observe_sends_every_tool_and_records_the_saving_and_the_miss(serve, bedrock, capsys):
    bedrock.script = [UNRELATED]
    response = serve("--policy", "observe").post(f"/model/{MODEL}/converse", CONVERSE)
    assert bedrock.last.body == CONVERSE
    assert response.headers["x-toolmask-reason"] == "observe"
    record = json.loads(capsys.readouterr().out)
    assert (record["shown"], record["missed"]) == (110, [UNRELATED])
    assert record["tokens_shortlisted"] < record["tokens_offered"] / 2


def test_an_openai_body_and_reply_are_forwarded_whole_but_for_the_tools(serve, openai_server):
    body = CHAT | {"a_newer_option": [1], "tools": [*TOOLS, {"type": "web_search"}]}
    reply = serve(*MASK, "--upstream", openai_server.url).post("/v1/chat/completions", body).json()
    sent = openai_server.last.body
    assert sent | {"tools": body["tools"]} == body
    assert sent["tools"][-1] == {"type": "web_search"}
    assert reply["a_newer_field"] is True


def test_a_converse_body_and_reply_are_forwarded_whole_but_for_the_tools(serve, bedrock):
    point = {"cachePoint": {"type": "default"}}
    unrelated = CONVERSE_TOOLS[NAMES.index(UNRELATED)]
    others = [tool for tool in CONVERSE_TOOLS if tool is not unrelated]
    image = {"image": {"format": "png", "source": {"bytes": PNG}}}
    arn = f"arn:aws:bedrock:us-east-1:000000000000:inference-profile/{MODEL}"
    reply = (
        serve(*MASK, "--models", "us.*")
        .boto3()
        .converse(
            modelId=arn,
            messages=[user([{"text": REFUND}, image])],
            toolConfig={"tools": [unrelated, point, *others, point]},
            requestMetadata={"team": "shop"},
        )
    )
    sent = bedrock.last.body
    assert bedrock.last.path.endswith(f"inference-profile%2F{MODEL}/converse")
    assert base64.b64decode(sent["messages"][0]["content"][1]["image"]["source"]["bytes"]) == PNG
    assert (sent["requestMetadata"], sent["toolConfig"]["tools"][-1]) == ({"team": "shop"}, point)
    assert reply["usage"]["cacheReadInputTokens"] == 20


def test_fields_newer_than_boto3_reach_bedrock_and_come_back(serve, bedrock):
    gateway, path = serve(), f"/model/{MODEL}/converse"
    bedrock.script = [(200, {}, {"newer": 1})] * 2
    assert gateway.post(path, CONVERSE).json() == {"newer": 1}
    refused = gateway.post(path, CONVERSE | {"newer": 1})  # By the stand-in, so it got there.
    assert (refused.status_code, '"newer"' in refused.json()["message"]) == (400, True)


def test_a_tool_choice_is_always_shown(serve, upstream):
    model, option = upstream
    gateway = serve(*MASK, *option)
    choice = {"type": "function", "function": {"name": UNRELATED}}
    gateway.openai().chat.completions.create(**CHAT, tool_choice=choice)
    config = CONVERSE["toolConfig"] | {"toolChoice": {"tool": {"name": UNRELATED}}}
    gateway.boto3().converse(modelId=MODEL, **CONVERSE | {"toolConfig": config})
    for request in model.requests:
        assert UNRELATED in request.tool_names
        assert len(request.tool_names) < len(TOOLS)
        assert json.dumps(request.body).count(f'"{UNRELATED}"') == 2


def test_nothing_outside_allowed_tools_is_shown(serve, upstream):
    model, option = upstream
    allowed = [{"type": "function", "function": {"name": n}} for n in ("get_order", UNRELATED)]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": allowed}}
    serve(*MASK, *option).openai().chat.completions.create(**CHAT, tool_choice=choice)
    assert model.last.tool_names == ["get_order", UNRELATED]
    assert re.search(r'"any": {}|"mode": "required"', json.dumps(model.last.body))


def test_an_openai_error_keeps_its_code(serve, openai_server):
    error = {"message": "Too long", "code": "context_length_exceeded"}
    openai_server.respond = lambda _: (400, {}, {"error": error})
    response = serve("--upstream", openai_server.url).post("/v1/chat/completions", CHAT)
    assert (response.status_code, response.json()) == (400, {"error": error})


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("AWS_ACCESS_KEY_ID", "no AWS credentials"), ("AWS_DEFAULT_REGION", "no AWS region")],
)
def test_missing_aws_settings_are_named_and_can_be_mended(serve, monkeypatch, variable, cause):
    gateway = serve()
    with monkeypatch.context() as without:
        without.delenv(variable)
        without.delenv("AWS_REGION")
        assert gateway.post("/v1/select", CHAT).status_code == 200
        with pytest.raises(openai.PermissionDeniedError, match=cause):
            gateway.openai().chat.completions.create(**CHAT)
    assert gateway.post("/v1/chat/completions", CHAT).status_code == 200


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"messages": [user([{"text": " "}])]}, "non-whitespace"),
        ({"messages": [user([{"text": "a"}])] * 2}, "alternate"),
        ({"messages": [user([{"text": "a"}]), *converse_exchange("a.b")]}, "name is not valid"),
        ({"messages": [user([{"text": "a"}]), *converse_exchange("a", "b", "c|d")]}, "toolUseId"),
        ({"messages": [user([{"text": "a"}]), *converse_exchange("a")]}, "toolConfig must be"),
        ({"toolConfig": {"tools": []}}, "Invalid length"),
        (
            {"toolConfig": {"tools": [{"toolSpec": {"name": "a", "inputSchema": {"json": {}}}}]}},
            "type",
        ),
        ({"inferenceConfig": {"temperature": 0}}, "temperature"),
    ],
)
def test_what_converse_rejects_reaches_boto3_as_a_validation_error(serve, change, cause):
    response = serve().post(f"/model/{MODEL}/converse", {"messages": CONVERSE["messages"]} | change)
    assert response.headers["x-amzn-errortype"] == "ValidationException"
    assert cause in response.json()["message"]
