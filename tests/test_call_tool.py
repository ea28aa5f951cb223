"""Tools that are loaded as text, and called through one dispatcher that the client never sees."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agents import AGENTS, ConverseAgent, MessagesAgent, OpenAIAgent, ResponsesAgent
from tests.support.samples import NAMES, REFUND, TOOLS, UNRELATED, function, responses_tool, user
from tests.support.scenes import FAR, FARTHER, FLAG, Scene
from tests.support.turns import CLOSING_TEXT, THOUGHT, Turn
from toolmask.core.dispatcher import Dispatcher
from toolmask.core.messages import Call

CLIENTS = ["chat", "converse", "messages", "responses"]
GLM = "z-ai/glm-5.3"
EMPLOYEE = (FAR, {"query": "Åsa 注文"})
EURO = (FARTHER, {"amount": 1, "from_currency": "USD", "to_currency": "EUR"})
PLAN = function("update_plan", parameters={"type": "object", "required": ["step"]})
ARGUMENTS = FLAG[1]


@pytest.fixture
def glm(serve, openai_server, clock, monkeypatch):
    options = ["--upstream", openai_server.url, "--loading", "append"]
    scene = Scene(openai_server, GLM, options, serve, clock, monkeypatch)
    scene.model.thinks = False
    return scene


def raw(fields):
    """The model writes these arguments for the dispatcher, whatever it has loaded."""
    return Turn([("call_tool", fields)], blind=True)


def calls_sent(model):
    return [
        (call["function"]["name"], json.loads(call["function"]["arguments"]))
        for message in model.last.body["messages"]
        for call in message.get("tool_calls", ())
    ]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_loop_keeps_its_cache_and_its_thinking(any_protocol, client, streams):
    scene = any_protocol("call_tool")
    scene.model.script = [Turn([FLAG], "One moment."), Turn([EMPLOYEE, EURO]), Turn([FLAG])]
    # Chat Completions signs no reasoning, and its clients cannot carry that of Responses.
    scene.model.thinks = scene.protocol != "chat" and (scene.protocol, client) != (
        "responses",
        "chat",
    )
    agent = scene.agent(AGENTS[client], streams=streams)

    replies = [agent.ask(), agent.step(), agent.step(), agent.step()]

    assert [reply.calls for reply in replies] == [[FLAG], [EMPLOYEE, EURO], [FLAG], []]
    assert agent.headers["x-toolmask-carrier"] == "call_tool"
    assert not any(ours in str(agent.messages) for ours in ("call_tool", "find_tools", "<loaded"))
    assert {tuple(request.listed) for request in scene.model.requests} == {()}
    assert scene.is_intact()
    assert replies[-1].tokens[1] > 0.8 * replies[-1].tokens[0]


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_forced_tool_is_loaded_and_called_with_the_same_list(any_protocol, client, streams):
    scene = any_protocol("call_tool", "claude-sonnet-4-6")
    other = raw({"name": FARTHER, "arguments": EURO[1]})
    scene.model.thinks, scene.model.script = False, [other, Turn([FLAG]), Turn([EURO])]
    agent = AGENTS[client](scene.gateway(), streams=streams, model=scene.name)
    choice = {
        "chat": {"type": "function", "function": {"name": UNRELATED}},
        "responses": {"type": "function", "name": UNRELATED},
        "messages": {"type": "tool", "name": UNRELATED},
    }
    agent.fields = {"tool_choice": choice[client]} if client in choice else {}
    agent.tool_choice = {"toolChoice": {"tool": {"name": UNRELATED}}}

    assert agent.ask("Hello").calls == [FLAG]  # The model's first try was of another tool.

    first = scene.model.requests[0]
    sent = first.body.get("tool_choice") or first.body["toolConfig"]["toolChoice"]
    assert ("call_tool" in str(sent), UNRELATED in first.tool_names) == (True, True)
    assert f"you may call only: {UNRELATED}" in str(first.body)
    agent.fields, agent.tool_choice = {}, {}
    assert agent.step().calls == [EURO]
    assert scene.is_intact()


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    "fields",
    [
        {"name": UNRELATED, "arguments": json.dumps(ARGUMENTS)},
        {"name": UNRELATED, **ARGUMENTS},
        {
            "name": UNRELATED,
            "arguments": {"key": "beta"},
            "environment": "staging",
            "enabled": True,
        },
        {"name": UNRELATED, "parameters": ARGUMENTS},
        {"name": "call_tool", "arguments": {"name": UNRELATED, "arguments": ARGUMENTS}},
        {"arguments": ARGUMENTS, "name": UNRELATED},
    ],
    ids=["a string", "beside", "partly beside", "another key", "nested", "reversed"],
)
def test_a_call_is_read_however_it_is_written_and_replayed_so(glm, fields, streams):
    glm.model.script = [raw(fields)]
    agent = glm.agent(OpenAIAgent, streams=streams)
    assert (agent.ask().calls, len(glm.model.requests)) == ([FLAG], 1)
    agent.step()
    assert calls_sent(glm.model) == [("call_tool", fields)]


def test_a_front_tool_is_unwrapped_and_a_loaded_one_may_be_called_by_its_name(glm):
    planned = {"name": "update_plan", "arguments": {"step": 1}}
    glm.model.script = [raw(planned), Turn([FLAG])]
    glm.model.dispatches = lambda _, *call: call
    agent = glm.agent(OpenAIAgent, tools=[*TOOLS, PLAN])
    assert agent.run() == (["update_plan", UNRELATED], CLOSING_TEXT)
    assert [name for name, _ in calls_sent(glm.model)] == ["call_tool", "find_tools", UNRELATED]
    assert (glm.model.last.listed, glm.is_intact()) == (["update_plan"], True)


def test_a_search_may_come_through_the_dispatcher_too(glm):
    glm.model.script = [
        raw({"name": "find_tools", "arguments": {"names": [UNRELATED]}}),
        Turn([FLAG]),
    ]
    assert (glm.agent(OpenAIAgent).ask().calls, len(glm.model.requests)) == ([FLAG], 2)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({"name": UNRELATED, "arguments": {}}, "is a required property"),
        ({"name": "update_plan", "arguments": {}}, "'step' is a required property"),
        ({"name": UNRELATED, "arguments": '{"key": '}, "valid JSON"),
        ({"name": "set_a_feature_flag", "arguments": ARGUMENTS}, "of a loaded tool"),
        (ARGUMENTS, "of a loaded tool"),
    ],
    ids=["emptied", "a front tool's", "broken", "a made-up name", "no name"],
)
def test_a_call_that_does_not_fit_is_asked_for_again(glm, fields, told, streams):
    glm.model.script = [raw(fields), Turn([FLAG])]
    agent = glm.agent(OpenAIAgent, streams=streams, tools=[*TOOLS, PLAN])
    assert agent.ask().calls == [FLAG]
    assert told in glm.model.requests[1].body["messages"][-1]["content"]
    agent.step()
    assert glm.is_intact()


@pytest.mark.parametrize("streams", [False, True])
def test_of_parallel_calls_only_the_one_that_fits_goes_out(glm, streams):
    glm.model.script = [Turn([EURO, (UNRELATED, {})]), Turn([FLAG])]
    agent = glm.agent(OpenAIAgent, streams=streams)
    assert [agent.ask().calls, agent.step().calls] == [[EURO], [FLAG]]
    assert ("do not fit" in glm.prompt, glm.is_intact()) == (True, True)


@pytest.mark.parametrize("streams", [False, True])
def test_a_model_that_keeps_emptying_the_arguments_gets_a_list(glm, records, streams):
    glm.model.dispatches = lambda _, name, arguments: ("call_tool", {"name": name, "arguments": {}})
    glm.model.respond = lambda r: Turn([FLAG] if str(r.body).count("private result") < 2 else [])
    gateway = glm.gateway()
    for number in range(4):
        agent = glm.agent(OpenAIAgent, gateway, streams=streams)
        assert [agent.ask(f"{REFUND} {number}").calls, agent.step().calls] == [[FLAG], [FLAG]]
    logged = records()
    assert [r.get("carrier_fallback") for r in logged] == ["misused", None] * 3 + [None] * 2
    assert {record["carrier"] for record in logged} == {"list"}
    assert (UNRELATED in glm.model.last.listed, len(glm.model.last.listed) < 30) == (True, True)


def test_the_same_search_again_and_again_ends_with_the_clients_own_request(glm):
    search = Turn([("find_tools", {"names": [UNRELATED]})], blind=True)
    glm.model.respond = lambda received: search if received.finder else Turn([FLAG])
    assert glm.agent(OpenAIAgent).ask().calls == [FLAG]
    assert (len(glm.model.requests), glm.model.last.listed) == (4, NAMES)


@pytest.mark.parametrize("streams", [False, True])
def test_an_answer_that_is_cut_within_a_call_shows_no_dispatcher(glm, streams):
    glm.model.script = [Turn([FLAG], "Here.", stop="length")]
    reply = glm.agent(OpenAIAgent, streams=streams).ask("Switch the beta feature flag on")
    assert (reply.calls, reply.text, reply.finish) == ([], "Here.", "length")


def test_gemini_is_given_its_arguments_as_a_string(glm):
    glm.model.script = [Turn([FLAG])]
    agent = glm.agent(OpenAIAgent, model="gemini-3.5-flash")
    assert (agent.ask().calls, agent.step().text) == ([FLAG], CLOSING_TEXT)
    assert calls_sent(glm.model)[-1][1] == {"name": UNRELATED, "arguments": json.dumps(ARGUMENTS)}


@pytest.mark.parametrize("streams", [False, True])
def test_each_round_gets_its_own_reasoning_back_over_chat(glm, streams):
    """DeepSeek and Kimi refuse a call that has none."""
    glm.model.thinks, glm.model.script = True, [Turn([FLAG])]
    agent = glm.agent(OpenAIAgent, streams=streams)
    reply = agent.ask()
    agent.messages[1]["reasoning_content"] = reply.reasoning
    agent.step()
    answers = [m for m in glm.model.last.body["messages"] if m["role"] == "assistant"]
    assert [message["reasoning_content"] for message in answers] == [THOUGHT] * 2
    assert len(agent.messages[1]["tool_calls"][0]["id"]) < 40


def test_a_tool_of_the_clients_own_may_be_called_call_tool(glm):
    glm.model.script = [Turn([("call_tool", {"name": "x"})])]
    agent = glm.agent(OpenAIAgent, tools=[*TOOLS, function("call_tool")])
    assert agent.ask().calls == [("call_tool", {"name": "x"})]
    assert glm.model.last.dispatcher["name"] == "call_tool_2"


def test_names_and_keys_that_claude_refuses_are_restored(claude):
    schema = {"type": "object", "properties": {"a b": {"type": "integer"}}, "required": ["a b"]}
    odd = function("crm.look up", "Looks up a zebra.", parameters=schema)
    claude.model.refuses = ["defer_loading"]

    def respond(received):
        found = [tool for tool in received.tool_names if tool.startswith("crm")]
        keys = [word for word in claude.prompt.split('"') if word.startswith("a_b")]
        return Turn([(found[0], {keys[0]: 1})] if "private" not in claude.prompt else [])

    claude.model.respond = respond
    agent = claude.agent(OpenAIAgent, tools=[*TOOLS, odd])
    assert agent.ask("Use crm.look up on a zebra").calls == [("crm.look up", {"a b": 1})]
    assert (agent.step().text, claude.thoughts) == (CLOSING_TEXT, 1)


@pytest.mark.parametrize("streams", [False, True])
def test_a_namespace_is_restored_and_a_tool_that_takes_text_stays_listed(glm, streams):
    members = [responses_tool(function("look_up"))]
    tools = [*map(responses_tool, TOOLS), {"type": "custom", "name": "patch"}]
    tools.append({"type": "namespace", "name": "crm", "description": "A CRM.", "tools": members})
    glm.model.script = [Turn([("crm__look_up", {"a": 1})])]
    create, history = glm.gateway().openai().responses.create, [user("Hello")]
    fields = {"model": GLM, "tools": tools, "store": False}
    reply = create(input=history, stream=streams, **fields)
    reply = [*reply][-1].response if streams else reply
    call = reply.output[-1]
    assert (call.namespace, call.name, call.arguments) == ("crm", "look_up", '{"a": 1}')
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "ok"}
    create(input=[*history, *(item.to_dict() for item in reply.output), result], **fields)
    assert (glm.model.last.listed, glm.is_intact()) == (["patch"], True)
    assert glm.model.last.body["input"][-2]["name"] == "call_tool"


@pytest.mark.parametrize("streams", [False, True])
def test_a_history_that_the_service_keeps(glm, streams):
    glm.model.script = [Turn([FLAG]), Turn([EURO])]
    agent = glm.agent(ResponsesAgent, streams=streams)
    agent.is_stateful = True
    assert agent.run() == ([UNRELATED, FARTHER], CLOSING_TEXT)
    assert (agent.headers["x-toolmask-carrier"], glm.is_intact()) == ("call_tool", True)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("refused", ["defer_loading", "the beta"])
def test_claude_saves_at_once_where_its_own_carriers_are_refused(claude, records, refused, streams):
    claude.model.refuses, claude.model.script = [refused], [Turn([FLAG]), Turn([EURO])]
    claude.model.betas = ["another"] if refused == "the beta" else claude.model.betas
    agent = claude.agent(MessagesAgent, streams=streams)
    assert agent.run() == ([UNRELATED, FARTHER], CLOSING_TEXT)
    logged = [(r["carrier"], r.get("carrier_fallback")) for r in records()]
    assert logged == [("call_tool", "refused"), ("call_tool", None), ("call_tool", None)]
    assert (len(claude.model.refusals), claude.thoughts, claude.model.dropped) == (2, 4, 0)


@pytest.mark.parametrize("is_strict", [False, True])
def test_claude_may_keep_to_its_arguments_as_it_could_direct(claude, records, is_strict):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    count = function("count_zebras", parameters=schema, strict=is_strict)
    claude.model.refuses = ["defer_loading"]
    claude.model.respond = lambda received: Turn(
        [("count_zebras", {"n": "two" if received.dispatcher else 2})]
    )
    reply = claude.agent(OpenAIAgent, tools=[*TOOLS, count]).ask("Count the zebras")
    assert reply.calls == [("count_zebras", {"n": 2 if is_strict else "two"})]
    assert records()[0].get("carrier") == (None if is_strict else "call_tool")


def test_a_guardrail_never_reads_definitions_in_the_users_words(claude):
    claude.model.script = [Turn([("get_on_call", {"rotation": "payments"})])]
    agent = claude.agent(ConverseAgent)
    agent.fields["guardrailConfig"] = {"guardrailIdentifier": "a", "guardrailVersion": "1"}
    assert agent.run("Who is on call?") == (["get_on_call"], CLOSING_TEXT)
    assert claude.model.last.body["messages"][0]["content"][0] == {"text": "Who is on call?"}
    assert (agent.headers["x-toolmask-carrier"], claude.is_intact()) == ("call_tool", True)


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["a", "call_tool", '{"x": 1}', "{"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["name", "arguments", "input", "x"]), inner)
    ),
)


@given(VALUES, st.booleans())
def test_whatever_is_read_is_replayed_as_it_was_written(fields, takes_text):
    dispatcher = Dispatcher("call_tool", takes_text)
    for each in (fields, {"name": "a", "arguments": fields}):
        said = Call("1", "call_tool", json.dumps(each))
        if meant := dispatcher.read(said, {"a": {}}.get):
            kept = filter(None, [dispatcher.written(said, meant, is_listed=False)])
            replayed = dispatcher.replayed(meant, False, kept)
            assert (meant.name, replayed.name) == ("a", "call_tool")
            assert json.loads(replayed.arguments) == each
