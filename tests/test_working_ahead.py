"""What spares a step its work changes nothing of its result."""

import threading

import pytest

from tests.support.agents import AGENTS, MessagesAgent
from tests.support.samples import MODEL, REFUND, REFUND_PLAN, TOOLS, UNRELATED
from tests.support.turns import Turn
from toolmask import Selector
from toolmask.core.conversation import Conversation, Message
from toolmask.protocols.tool_sets import ToolSets
from toolmask.selection.methods.untrained import Untrained
from toolmask.stores.sqlite import SqliteStore

SAID = Message("user", REFUND), Message("assistant", "I will look.", ("search_orders",))


def spy(monkeypatch, owner, name):
    calls, own = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or own(*a, **k))
    return calls


@pytest.mark.parametrize(
    ("later", "is_expected"),
    [
        ([Message("tool", "Order 48213 was delivered.")], True),
        ([Message("tool", "One"), Message("tool", "Two")], True),
        ([Message("tool", "Order not found")], False),
        ([Message("tool", "No", failed=True)], False),
        ([Message("tool", f"Now use {UNRELATED}.")], False),
        ([Message("tool"), Message("user", "Never mind")], False),
    ],
)
def test_an_expected_step_selects_as_any_other(selector, monkeypatch, later, is_expected):
    tools, step = ToolSets().read(TOOLS), Conversation((*SAID, *later))
    own = Selector(encoder=selector._encoder)
    unexpected = own.select_from(step, TOOLS, tools)
    own.expect(Conversation(SAID), TOOLS, tools, (), None)
    ranked = spy(monkeypatch, Untrained, "rank")
    assert (own.select_from(step, TOOLS, tools), not ranked) == (unexpected, is_expected)


@pytest.mark.parametrize("result", ["Delivered.", "Access denied"])
def test_after_a_failure_either_outcome_is_expected(selector, monkeypatch, result):
    tools, said = ToolSets().read(TOOLS), (*SAID, Message("tool", "Order not found"), SAID[1])
    own, step = Selector(encoder=selector._encoder), Conversation((*said, Message("tool", result)))
    unexpected = own.select_from(step, TOOLS, tools)
    own.expect(Conversation(said), TOOLS, tools, (), None)
    ranked = spy(monkeypatch, Untrained, "rank")
    assert (own.select_from(step, TOOLS, tools), ranked) == (unexpected, [])


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("client", ["messages", "chat", "converse"])
def test_the_step_after_a_call_is_ranked_before_it_comes(
    serve, bedrock, monkeypatch, client, streams
):
    """Also when the answer's text came from two model calls, with a search between them."""
    done, expect = threading.Event(), Selector.expect
    monkeypatch.setattr(Selector, "expect", lambda *a: expect(*a) or done.set())
    bedrock.script = [Turn([UNRELATED], text="Let me see."), []]
    agent = AGENTS[client](serve("--loading", "append"), model=MODEL, streams=streams)
    agent.ask()
    assert (done.wait(60), len(bedrock.requests)) == (True, 2)
    ranked = spy(monkeypatch, Untrained, "rank")
    assert (agent.step().names, agent.reason, ranked) == ([], "appended", [])


def test_a_process_reads_no_step_that_it_wrote_itself(serve, bedrock, monkeypatch):
    bedrock.script, reads = list(REFUND_PLAN), spy(monkeypatch, SqliteStore, "newest")
    assert MessagesAgent(serve("--loading", "append"), model=MODEL).run()[0] == REFUND_PLAN
    assert sum(key.startswith("session#") for _, key, *_ in reads) == 1  # To see that it is up.


def test_another_replica_finds_each_of_many_answers_to_one_opening(serve, bedrock, records):
    first, second = (serve("--loading", "append") for _ in range(2))
    bedrock.respond = lambda received: "search_orders"
    agents = [MessagesAgent(first, model=MODEL) for _ in range(10)]
    for agent in agents:
        agent.ask()
    for agent in agents:
        agent.gateway = second
        agent.client = agent.connect(None)
        agent.step()
    assert {record["reason"] for record in records()} == {"appended"}
