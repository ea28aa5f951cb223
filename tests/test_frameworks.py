"""An agent loop in Strands and in LangChain, on both routes, with reasoning and a miss."""

import pytest
from langchain.agents import create_agent
from langchain_aws import ChatBedrockConverse
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from strands import Agent
from strands.models import BedrockModel
from strands.models.openai import OpenAIModel
from strands.tools.tools import PythonAgentTool

from tests.support.samples import CONVERSE_TOOLS, FUNCTIONS, MODEL, REFUND, UNRELATED
from tests.support.turns import CLOSING_TEXT, Turn
from toolmask import with_key

KEY = "a-key-of-16-characters"
CALLS = [("search_orders", {"query": "48213"}), ("create_refund", {}), (UNRELATED, {"key": "a"})]


def strands(url, route, streams, made):
    def run(use, **_):
        made.append((use["name"], use["input"]))
        return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": "ok"}]}

    if route == "converse":
        model = BedrockModel(model_id=MODEL, endpoint_url=url, streaming=streams)
        with_key(model.client, KEY)
    else:
        client = {"base_url": f"{url}/v1", "api_key": KEY}
        params = {"reasoning_effort": "low"}
        model = OpenAIModel(client_args=client, model_id=MODEL, params=params, stream=streams)
    specs = [tool["toolSpec"] for tool in CONVERSE_TOOLS]
    tools = [PythonAgentTool(spec["name"], dict(spec), run) for spec in specs]
    return str(Agent(model=model, tools=tools, callback_handler=None)(REFUND)).strip()


def langchain(url, route, streams, made):
    def tool(name, description, parameters):
        def run(**arguments):
            made.append((name, arguments))
            return "ok"

        return StructuredTool(name=name, description=description, args_schema=parameters, func=run)

    if route == "converse":
        model = ChatBedrockConverse(model=MODEL, endpoint_url=url, disable_streaming=not streams)
        with_key(model.client, KEY)
    else:
        model = ChatOpenAI(model=MODEL, base_url=f"{url}/v1", api_key=KEY, reasoning_effort="low")
    agent = create_agent(model, [tool(**function) for function in FUNCTIONS])
    modes = ["values", "messages"] if streams else ["values"]
    events = agent.stream({"messages": [("user", REFUND)]}, stream_mode=modes)
    return [value for mode, value in events if mode == "values"][-1]["messages"][-1].text


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("route", ["openai", "converse"])
@pytest.mark.parametrize("framework", [strands, langchain])
def test_an_agent_loop(serve, bedrock, records, monkeypatch, framework, route, streams):
    monkeypatch.setattr("toolmask.gateway.relay.PING_SECONDS", 0)
    bedrock.thinks, made = True, []
    bedrock.script = [Turn(CALLS[:2], "Looking."), Turn(CALLS[2:])]
    assert framework(serve("--keys", KEY).url, route, streams, made) == CLOSING_TEXT
    assert sorted(made) == sorted(CALLS)
    assert [record["reason"] for record in records()] == [
        "shortlist",
        "recovery",
        "signed thinking",
    ]
    assert {request.path.endswith("-stream") for request in bedrock.requests} == {streams}
    assert (str(bedrock.last.body).count("reasoningText"), bedrock.refusals) == (2, [])
