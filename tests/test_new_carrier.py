"""A new carrier is one class and one line that registers it."""

import json

import pytest

from tests.support.agents import AGENTS
from tests.support.samples import NAMES
from tests.support.scenes import FAR, FARTHER, FLAG
from tests.support.turns import CLOSING_TEXT, Turn
from toolmask.carriers.appending import Appending
from toolmask.carriers.registry import CARRIERS
from toolmask.core import messages

MODEL = "claude-sonnet-4-6"
PROTOCOLS = ["chat", "converse", "messages", "responses"]


class Growing(Appending):
    """Keeps each search in the history, and adds what it found to the list."""

    name = "growing"

    def listed(self, mask, situation, chosen):
        return mask.names

    def turns(self, load):
        yield messages.Turn("user", load.results)


@pytest.fixture
def toy(any_protocol, monkeypatch):
    """A stand-in that speaks one protocol, and a gateway that loads its tools by the toy."""
    monkeypatch.setitem(CARRIERS, Growing.name, Growing())
    scene = any_protocol(Growing.name, MODEL)
    scene.model.thinks = False
    return scene.model, scene.gateway()


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_tool_loop_runs_through_a_new_carrier(toy, client, streams):
    model, gateway = toy
    model.script = [
        Turn([FLAG], text="One moment."),
        Turn([FAR]),
        Turn([FLAG, FARTHER], beside=True),
    ]
    agent = AGENTS[client](gateway, streams=streams, model=MODEL)

    calls, text = agent.run()

    assert (set(calls), text) == ({FLAG[0], FAR, FARTHER}, CLOSING_TEXT)
    assert (agent.headers["x-toolmask-carrier"], model.refusals) == ("growing", [])
    assert FAR not in model.requests[0].tool_names
    assert {FLAG[0], FAR, FARTHER} <= set(model.last.tool_names) < set(NAMES)
    assert json.dumps(model.last.body).count("Loaded, and ready to call") >= 2
    assert "find_tools" not in json.dumps(agent.messages, default=str)
