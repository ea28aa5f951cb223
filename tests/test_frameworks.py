"""An agent loop in each framework, over 100 tools, with reasoning and a miss."""

import asyncio
import json
from unittest.mock import patch

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_aws import ChatBedrockConverse
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from strands import Agent
from strands.agent.conversation_manager import SummarizingConversationManager
from strands.models import BedrockModel
from strands.models.openai import OpenAIModel
from strands.tools.tools import PythonAgentTool

from tests.support.prompt_cache import PromptCache
from tests.support.samples import CONVERSE_TOOLS, FUNCTIONS, MODEL, REFUND, UNRELATED, example_of
from tests.support.turns import CLOSING_TEXT, Turn
from toolmask import with_key

pytestmark = pytest.mark.slow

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


def openai_agents(url, route, streams, made):
    def tool(name, description, parameters):
        async def run(_, arguments):
            made.append((name, json.loads(arguments)))
            return "ok"

        return agents.FunctionTool(name, description, parameters, run, strict_json_schema=False)

    async def loop():
        provider = agents.OpenAIProvider(base_url=f"{url}/v1", api_key=KEY)
        settings = agents.ModelSettings(reasoning={"effort": "low"})
        agent = agents.Agent(
            "shop", model=MODEL, model_settings=settings, tools=[tool(**f) for f in FUNCTIONS]
        )
        config = agents.RunConfig(model_provider=provider)
        if not streams:
            return (await agents.Runner.run(agent, REFUND, run_config=config)).final_output
        result = agents.Runner.run_streamed(agent, REFUND, run_config=config)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(loop())


def pydantic(url, route, streams, made):
    def tool(name, description, parameters):
        def run(**arguments):
            made.append((name, arguments))
            return "ok"

        return pydantic_ai.Tool.from_schema(run, name, description, parameters)

    async def drain(_, events):
        async for _ in events:
            pass

    variables = {
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        f"{route.upper()}_API_KEY": KEY,
    }
    with patch.dict("os.environ", variables):
        model = "anthropic:claude-haiku-5-5" if route == "anthropic" else f"openai:{MODEL}"
        settings = {"openai_reasoning_effort": "low"}
        agent = pydantic_ai.Agent(
            model, tools=[tool(**f) for f in FUNCTIONS], model_settings=settings
        )
        return asyncio.run(
            agent.run(REFUND, event_stream_handler=drain if streams else None)
        ).output


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("framework", "route"),
    [
        *(
            (framework, route)
            for framework in (strands, langchain)
            for route in ("openai", "converse")
        ),
        (openai_agents, "responses"),
        *((pydantic, route) for route in ("openai", "anthropic")),
    ],
)
def test_an_agent_loop(serve, bedrock, records, waits, framework, route, streams):
    waits["keep_alive"] = 0.002
    bedrock.thinks, made = True, []
    bedrock.script = [Turn(CALLS[:2], "Looking."), Turn(CALLS[2:])]
    assert framework(serve("--keys", KEY).url, route, streams, made) == CLOSING_TEXT
    assert sorted(made) == sorted(CALLS)
    assert [record["reason"] for record in records()] == ["appended"] * 3
    # pydantic-ai streams whatever could be too long for Anthropic's SDK to wait for.
    assert {r.api.streams for r in bedrock.requests} == {streams or route == "anthropic"}
    thoughts = str(bedrock.last.body).count("'signature'")
    assert (thoughts, bedrock.refusals, bedrock.dropped) == (len(bedrock.requests) - 1, [], 0)
    assert thoughts > 2  # So there was a search, and its thinking came back too.


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("route", ["openai", "converse"])
@pytest.mark.parametrize("framework", [strands, langchain])
@pytest.mark.parametrize("carrier", ["list", "call_tool"])
def test_an_agent_loop_on_another_model(
    serve, bedrock, records, carrier, framework, route, streams
):
    schemas = {function["name"]: function["parameters"] for function in FUNCTIONS}
    calls, made = [(name, example_of(schemas[name])) for name, _ in CALLS], []
    bedrock.script = [Turn(calls[:2], "Looking."), Turn(calls[2:])]
    model = {"list": "deepseek.v3.2", "call_tool": "us.moonshotai.kimi-k3"}[carrier]
    url = serve("--keys", KEY, "--aliases", f"{MODEL}={model}").url
    assert framework(url, route, streams, made) == CLOSING_TEXT
    assert (sorted(made), bedrock.refusals) == (sorted(calls), [])
    assert [record["carrier"] for record in records()] == [carrier] * 3
    assert len(bedrock.requests) > 3  # So there was a search.


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
def test_strands_summarises_at_the_same_true_size_as_direct(serve, bedrock, clock, streams):
    window, result = 60_000, "A line of the report. " * 400
    specs = [tool["toolSpec"] for tool in CONVERSE_TOOLS]

    def size_at_summary(url):
        bedrock.reset()
        bedrock.thinks, bedrock.cache, done, sizes = True, PromptCache(clock), [], []
        bedrock.respond = lambda _: (
            [] if sizes or len(done) > 28 else specs[len(done) // 4 * 13]["name"]
        )

        def run(use, **_):
            done.append(use["toolUseId"])
            return {"toolUseId": done[-1], "status": "success", "content": [{"text": result}]}

        class Watched(SummarizingConversationManager):
            def reduce_context(self, *arguments, **options):
                sizes.append(bedrock.last.api.tokens())
                return super().reduce_context(*arguments, **options)

        limit = {"context_window_limit": window}
        Agent(
            model=BedrockModel(model_id=MODEL, endpoint_url=url, streaming=streams, **limit),
            tools=[PythonAgentTool(spec["name"], dict(spec), run) for spec in specs],
            conversation_manager=Watched(proactive_compression=True),
            callback_handler=None,
        )(REFUND)
        return sizes[0]

    direct, ours = size_at_summary(bedrock.url), size_at_summary(serve().url)
    assert any(request.finder for request in bedrock.requests)
    step = len(result) / 4
    assert direct == pytest.approx(0.7 * window, abs=2 * step)
    assert ours == pytest.approx(direct, abs=1.2 * step)
