"""Between OpenAI and Converse. Each Converse request must pass the stand-in's rules."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.converse_rules import check_request
from tests.support.samples import (
    MODEL,
    assistant,
    converse_exchange,
    exchange,
    function,
    tool_call,
    user,
)
from tests.support.translating import converse_request, reply_for, request_for
from toolmask import InputError
from toolmask.core.errors import RequestError
from toolmask.core.model import CacheDepth
from toolmask.protocols.chat.view import CHAT
from toolmask.protocols.converse.view import CONVERSE

PNG = "iVBORw0KGgo="
HELLO = [user("Hello")]


def translated(messages=HELLO, model=MODEL, **fields):
    body = {"model": model, "messages": messages, **fields}
    request = converse_request(body, model)
    check_request(model, request)
    return request


def chat_completion(reply, body):
    return reply_for({"messages": HELLO} | body, CHAT, CONVERSE, MODEL, reply)


def openai_request(body, model):
    return request_for(CHAT, body, CONVERSE, model)


def converse_reply(*content, stop="tool_use"):
    usage = {"inputTokens": 1, "cacheReadInputTokens": 2, "cacheWriteInputTokens": 4}
    message = assistant(list(content))
    return {
        "output": {"message": message},
        "stopReason": stop,
        "usage": usage | {"outputTokens": 8},
    }


def use(name, call_id="1", **arguments):
    return {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}}


def result(call_id, text):
    return {"toolResult": {"toolUseId": call_id, "content": [{"text": text}]}}


def test_a_whole_openai_request():
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        user([{"type": "text", "text": "Hello"}, image]),
        assistant(" ") | {"tool_calls": [tool_call("a", "x", '{"n": 1}'), tool_call("a", "y", "")]},
        {"role": "tool", "tool_call_id": "x", "content": "one"},
        {"role": "tool", "tool_call_id": "y", "content": ""},
        user("And?"),
    ]
    request = translated(
        messages, tools=[function("a", "")], max_tokens=9, stop="END", user="u", n=1
    )
    schema = {"type": "object", "properties": {}}
    assert request == {
        "system": [{"text": "Be brief."}],
        "messages": [
            user([{"text": "Hello"}, {"image": {"format": "png", "source": {"bytes": PNG}}}]),
            assistant([use("a", "x", n=1), use("a", "y")]),
            user([result("x", "one"), result("y", "(empty)"), {"text": "And?"}]),
        ],
        "toolConfig": {"tools": [{"toolSpec": {"name": "a", "inputSchema": {"json": schema}}}]},
        "inferenceConfig": {"maxTokens": 9, "stopSequences": ["END"]},
        "additionalModelRequestFields": {"thinking": {"type": "disabled"}},
    }


@pytest.mark.parametrize("fields", [{}, {"tools": [function("a")], "tool_choice": "none"}])
def test_with_no_tools_to_call_the_history_becomes_text(fields):
    request = translated([*HELLO, *exchange("look_up", "forty-two")], **fields)
    assert "toolConfig" not in request
    assert "look_up" in request["messages"][1]["content"][0]["text"]
    assert {"text": "forty-two"} in request["messages"][2]["content"]


def test_odd_names_get_distinct_aliases_that_come_back():
    names = ["files.read", "files_read", "files read", "x" * 70, "x" * 71, "読む"]
    body = {"tools": [function(name) for name in names], "tool_choice": function(names[0])}
    request = translated([*HELLO, *exchange(names[0], call_id="a|b" * 30)], **body)
    aliases = [tool["toolSpec"]["name"] for tool in request["toolConfig"]["tools"]]
    assert request["toolConfig"]["toolChoice"] == {"tool": {"name": aliases[0]}}
    assert request["messages"][1]["content"][0]["toolUse"]["name"] == aliases[0]
    completion = chat_completion(converse_reply(*map(use, aliases)), body | {"model": MODEL})
    calls = completion["choices"][0]["message"]["tool_calls"]
    assert [call["function"]["name"] for call in calls] == names


def test_a_union_at_the_root_becomes_an_object_that_admits_both_forms():
    text, number = {"type": "string"}, {"type": "number"}
    by_name = {"properties": {"id": text, "name": text}, "required": ["id", "name"]}
    by_number = {"properties": {"id": number}, "required": ["id"]}
    schema = {"anyOf": [by_name, {"$ref": "#/$defs/n"}], "$defs": {"n": by_number}}
    (tool,) = translated(tools=[function("a", parameters=schema)])["toolConfig"]["tools"]
    assert tool["toolSpec"]["inputSchema"]["json"] == {
        "type": "object",
        "properties": {"id": {"anyOf": [text, number]}, "name": text},
        "required": ["id"],
        "$defs": {"n": by_number},
    }


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"n": 2}, "'n' is not supported"),
        ({"response_format": {"type": "json_object"}}, "'response_format' of type 'json_object'"),
        ({"tool_choice": "required"}, "has no tools"),
        ({"tools": [{"type": "web_search"}]}, "a tool of type 'web_search'"),
        ({"messages": [user([{"type": "input_audio"}])]}, "'input_audio' is not supported"),
        (
            {"model": "us.anthropic.claude-sonnet-5-5", "tools": [function("a")]}
            | {"tool_choice": "required"},
            "claude-sonnet-5-5 cannot be forced",
        ),
    ],
)
def test_what_bedrock_cannot_honour_is_refused_by_name(fields, cause):
    with pytest.raises(InputError, match=cause):
        translated(**fields)


def test_a_completion_counts_cached_tokens_and_honours_one_call_at_a_time():
    reply = converse_reply({"text": "On it."}, use("a", city="東京"), use("b", "2"))
    completion = chat_completion(
        reply, {"tools": [function("a"), function("b")], "parallel_tool_calls": False}
    )
    (choice,) = completion["choices"]
    assert choice["finish_reason"] == "tool_calls"
    assert choice["message"] == assistant("On it.") | {
        "tool_calls": [tool_call("a", "1", '{"city": "東京"}')]
    }
    assert completion["usage"] == {
        "prompt_tokens": 7,
        "completion_tokens": 8,
        "total_tokens": 15,
        "prompt_tokens_details": {"cached_tokens": 2, "cache_write_tokens": 4},
    }


def test_a_cut_or_malformed_answer_is_no_clean_finish():
    cut = chat_completion(converse_reply({"text": "a"}, stop="max_tokens"), {"model": MODEL})
    assert cut["choices"][0]["finish_reason"] == "length"
    with pytest.raises(RequestError, match="malformed"):
        chat_completion(converse_reply(stop="malformed_tool_use"), {"model": MODEL})


def test_odd_parameter_names_get_aliases_that_come_back():
    keys = {"filter[name]": {"type": "string"}, "plain": {}}
    tools = [function("a", parameters={"properties": keys, "required": ["filter[name]"]})]
    history = [*HELLO, *exchange("a", arguments='{"filter[name]": "x"}')]
    request = translated(history, tools=tools)
    schema = request["toolConfig"]["tools"][0]["toolSpec"]["inputSchema"]["json"]
    (aliased,) = schema["required"]
    assert [*schema["properties"]] == [aliased, "plain"]
    assert request["messages"][1]["content"] == [use("a", "call_1", **{aliased: "x"})]
    reply, body = converse_reply(use("a", **{aliased: "y"})), {"model": MODEL, "tools": tools}
    (call,) = chat_completion(reply, body)["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"filter[name]": "y"}


def test_reasoning_returns_unchanged_and_in_its_place():
    signed = {"reasoningContent": {"reasoningText": {"text": "Hm… ", "signature": "a+b/c="}}}
    redacted = {"reasoningContent": {"redactedContent": "AAEC"}}
    content = [signed, {"text": "On it."}, use("a", "x"), redacted, use("a", "y")]
    message = chat_completion(converse_reply(*content), {"model": MODEL})["choices"][0]["message"]
    results = [{"role": "tool", "tool_call_id": call["id"]} for call in message["tool_calls"]]
    body = {"messages": [*HELLO, message, *results], "tools": [function("a")]}
    request = converse_request(body, "any")
    assert (request["messages"][1], message["reasoning_content"]) == (assistant(content), "Hm… ")
    assert request["messages"][2] == user([result("x", "(empty)"), result("y", "(empty)")])


def test_a_call_id_of_form_1_opens():
    """Clients have stored ids like this one."""
    stored = "x__thinking1_W3sicmVkYWN0ZWRDb250ZW50IjoiQUFFQyJ9XQ"
    for call_id, reasoning in (
        (stored, [{"reasoningContent": {"redactedContent": "AAEC"}}]),
        (stored[:-5], []),
    ):
        body = {"messages": [*HELLO, *exchange("a", call_id=call_id)], "tools": [function("a")]}
        assert converse_request(body, "any")["messages"][1] == assistant(
            [*reasoning, use("a", "x")]
        )


@pytest.mark.parametrize(
    ("model", "effort", "thinking", "output"),
    [
        (MODEL, "high", {"type": "adaptive"}, {"effort": "high"}),
        (MODEL, "none", {"type": "disabled"}, None),
        ("anthropic.claude-haiku-4-5", "low", {"type": "enabled", "budget_tokens": 2048}, None),
        ("anthropic.claude-sonnet-5-6", None, None, None),
    ],
)
def test_reasoning_effort(model, effort, thinking, output):
    request = translated(model=model, reasoning_effort=effort)
    assert request.get("additionalModelRequestFields", {}).get("thinking") == thinking
    assert request.get("outputConfig") == output


def test_a_json_schema_for_the_answer_goes_both_ways():
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    asked = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    request = translated(model="unknown", response_format=asked)
    assert openai_request(request, "local")["response_format"] == asked


texts = st.text(max_size=4) | st.sampled_from(["", " ", "\n"])
names = st.text(min_size=1, max_size=80).filter(str.strip)
arguments = texts | st.dictionaries(texts, st.dictionaries(texts, st.integers())).map(json.dumps)
text_parts = st.builds(lambda text: {"type": "text", "text": text}, texts)
contents = texts | st.lists(text_parts, max_size=2)
media = st.sampled_from(
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {
            "type": "file",
            "file": {"filename": "a_b.pdf", "file_data": "data:application/pdf;base64,JVBE"},
        },
    ]
)
objects = st.dictionaries(texts, st.just({"type": "string"}), max_size=3).map(
    lambda properties: {"properties": properties, "required": [*properties][:1], "title": "T"}
)
schemas = objects | st.dictionaries(
    st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(objects, max_size=2)
)
tool_lists = st.lists(
    st.builds(lambda n, d, p: function(n, d, parameters=p), names, texts, schemas),
    max_size=3,
    unique_by=lambda tool: tool["function"]["name"],
)
MODELS = [MODEL, "us.amazon.nova-lite-v1:0", "us.meta.llama3-3-70b-instruct-v1:0"]


@st.composite
def exchanges(draw):
    ids = draw(st.lists(names | st.just("call_1"), min_size=1, max_size=3, unique=True))
    calls = [tool_call(draw(names), i, draw(arguments)) for i in ids]
    results = [{"role": "tool", "tool_call_id": i, "content": draw(contents)} for i in ids]
    said = assistant(draw(contents | st.none())) | {"tool_calls": calls}
    return [said, *draw(st.permutations(results))]


remarks = st.builds(
    lambda role, content: [{"role": role, "content": content}],
    st.sampled_from(["system", "developer", "user", "assistant"]),
    contents,
) | st.builds(
    lambda parts: [user(parts) | {"name": "Ann"}], st.lists(text_parts | media, max_size=3)
)


@given(
    st.lists(remarks | exchanges(), min_size=1, max_size=6),
    tool_lists,
    st.sampled_from(MODELS),
    st.sampled_from([None, "auto", "none"]),
)
def test_any_openai_conversation_becomes_one_that_converse_accepts(parts, tools, model, choice):
    messages = [message for part in parts for message in part]
    request = translated(messages, model, tools=tools, tool_choice=choice)
    body = {"messages": messages, "tools": tools, "tool_choice": choice}
    check_request(model, converse_request(body, model, cache=CacheDepth.MESSAGES, hint="A hint"))
    uses = [b["toolUse"] for turn in request["messages"] for b in turn["content"] if "toolUse" in b]
    calls = sum(len(message.get("tool_calls", [])) for message in messages)
    assert len({use["toolUseId"] for use in uses}) == (calls if tools and choice != "none" else 0)


def test_a_whole_converse_request():
    image = {"image": {"format": "png", "source": {"bytes": PNG}}}
    call, answer = converse_exchange("a", "no such order")
    answer["content"][0]["toolResult"]["status"] = "error"
    answer["content"] += [{"text": "Try again."}, {"cachePoint": {"type": "default"}}]
    spec = {"name": "a", "description": "Does something.", "inputSchema": {"json": {"x": 1}}}
    body = {
        "system": [{"text": "Be brief."}],
        "messages": [user([image]), call, answer],
        "toolConfig": {"tools": [{"toolSpec": spec}], "toolChoice": {"any": {}}},
        "inferenceConfig": {"maxTokens": 9},
    }
    assert openai_request(body, "local") == {
        "model": "local",
        "messages": [
            {"role": "system", "content": "Be brief."},
            user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}]),
            *exchange("a", "Error:\nno such order"),
            user("Try again."),
        ],
        "tools": [function("a", parameters={"x": 1})],
        "tool_choice": "required",
        "max_tokens": 9,
    }
    with pytest.raises(InputError, match="'guardrailConfig' is not supported"):
        openai_request(body | {"guardrailConfig": {"guardrailVersion": "1"}}, "local")


@pytest.mark.parametrize(
    ("text", "content", "stop"),
    [
        ("", [use("a")], "tool_use"),
        ("{", [], "malformed_tool_use"),
        ("1", [], "malformed_tool_use"),
    ],
)
def test_a_converse_response(text, content, stop):
    message = assistant(None) | {"tool_calls": [tool_call("a", "1", text)]}
    usage = {"prompt_tokens": 7, "prompt_tokens_details": {"cached_tokens": 2}}
    completion = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
    response = reply_for(
        {"messages": [user([{"text": "Hi"}])]}, CONVERSE, CHAT, "local", completion
    )
    assert (response["output"]["message"], response["stopReason"]) == (assistant(content), stop)
    assert (response["usage"]["inputTokens"], response["usage"]["cacheReadInputTokens"]) == (5, 2)
