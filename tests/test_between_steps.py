"""What holds from one step to the next."""

import queue

from tests.support.agents import PATIENCE, MessagesAgent
from tests.support.samples import MODEL
from tests.support.turns import Turn
from toolmask import Selector


def test_the_models_words_are_read_while_the_client_runs_its_tools(serve, bedrock, monkeypatch):
    read = queue.Queue()
    monkeypatch.setattr(Selector, "read", lambda _, text, tools: read.put(text))
    bedrock.script = [Turn(["search_orders"], f"Step {n}.") for n in range(4)]
    agent = MessagesAgent(serve("--loading", "append"))
    for n in range(4):  # More than may be under way at once.
        agent.ask()
        assert read.get(timeout=PATIENCE) == f"Step {n}."


def test_another_replica_finds_each_of_many_answers_to_one_opening(serve, bedrock, records):
    first, second = (serve("--loading", "append") for _ in range(2))
    bedrock.respond = lambda received: "search_orders"
    agents = [MessagesAgent(first, model=MODEL) for _ in range(18)]
    for agent in agents:
        agent.ask()
    for agent in agents:
        agent.gateway = second
        agent.client = agent.connect(None)
        agent.step()
    assert {record["reason"] for record in records()} == {"appended"}
