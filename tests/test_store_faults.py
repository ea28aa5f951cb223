"""A store that fails now and then, that is damaged, or that an earlier release wrote."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.agents import AGENTS, OpenAIAgent, ResponsesAgent
from tests.support.flaky_table import FAULTS, FlakyTable
from tests.support.gateway import Clients
from tests.support.processes import run
from tests.support.replica import gateway_process
from tests.support.samples import MASK, TOOLS, function
from tests.support.scenes import FAR, FLAG, SYSTEM, move
from tests.support.turns import CLOSING_TEXT, Turn
from toolmask.carriers.registry import CARRIERS
from toolmask.stores.dynamodb import DynamoDbStore

RELEASED = "afb6d2f"


@pytest.fixture
def flaky(table, ministack, monkeypatch):
    with FlakyTable(ministack) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL_DYNAMODB", proxy.url)
        yield proxy


def every_other(fault):
    """Each call fails at its first try."""
    tried = set()

    def fault_for(operation, body):
        is_new = body not in tried
        tried.add(body)
        return fault if is_new else None

    return fault_for


@pytest.mark.parametrize("fault", FAULTS)
def test_a_call_of_the_table_that_fails_once_loses_no_step(
    claude, table, flaky, shared_clock, fault
):
    flaky.fault_for, options = every_other(fault), ("--table", table.name, "--no-learn")
    with (
        gateway_process(shared_clock, *options) as one,
        gateway_process(shared_clock, *options) as two,
    ):
        claude.replicas, claude.model.script = [Clients(one), Clients(two)], [Turn([FLAG])]
        claude.agent().run()
    assert (claude.thoughts, claude.is_intact()) == (2, True)


@pytest.mark.parametrize("fault", FAULTS)
def test_an_addition_that_is_tried_again_counts_once(table, flaky, fault):
    store, other, first_try = DynamoDbStore(table.name, 60), DynamoDbStore(table.name, 60), [fault]

    def fault_for(operation, body):
        if b'"N":"5"' in body.replace(b" ", b""):
            if first_try:
                return first_try.pop()
            for _ in range(3):  # Other replicas add meanwhile.
                other.count("spent", 100, 60)
        return None

    flaky.fault_for = fault_for
    assert [store.count("spent", amount, 60) for amount in (1, 5, 0, 1)] == [1, 306, 306, 307]


@pytest.mark.parametrize("damage", ["flipped", "cut", "a later format", "a later carrier"])
def test_a_session_that_cannot_be_opened_counts_as_lost(claude, tmp_path, monkeypatch, damage):
    state, claude.model.script = ("--state", str(tmp_path)), [Turn([FLAG])]
    agent = claude.agent(gateway=claude.gateway(*state))
    with monkeypatch.context() as patch:
        if damage == "a later carrier":
            patch.setattr(CARRIERS["tool_addition"], "name", "pigeon")
            patch.setitem(CARRIERS, "pigeon", CARRIERS["tool_addition"])
        agent.run()
        claude.agent(gateway=agent.gateway).ask("Hello")
    change = {
        "flipped": lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        "cut": lambda content: content[:3],
        "a later format": lambda content: b"\x09" + content[1:],
    }.get(damage, bytes)
    with closing(sqlite3.connect(tmp_path / "sessions.sqlite")) as file, file:
        file.create_function("changed", 1, change)
        file.execute("UPDATE entries SET content = changed(content) WHERE id LIKE 'session#%'")
        file.execute("UPDATE steps SET sealed = changed(sealed)")
    move(agent, claude.gateway(*state))
    assert claude.agent(gateway=agent.gateway).ask("Hello").text == CLOSING_TEXT
    agent.hear("Go on")
    assert (agent.step().text, agent.headers["x-toolmask-dropped"]) == (
        CLOSING_TEXT,
        "thinking blocks",
    )


@pytest.fixture(scope="module")
def released_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    run("git", "archive", "--output", folder / "old.tar", RELEASED, "src", "model_artifacts")
    run("tar", "-xf", "old.tar", cwd=folder)
    return folder / "src"


@pytest.fixture(params=["sqlite", "dynamodb"])
def upgrade(request, released_source, shared_clock, tmp_path):
    """Runs `before` against the last release, and gives a gateway of this one on the same store."""

    def upgraded(scene, before, *options):
        is_local = request.param == "sqlite"
        scene.model.seed(1)  # One id in thousands looks too regular to trust, by chance.
        store = (
            ("--state", tmp_path)
            if is_local
            else ("--table", request.getfixturevalue("table").name)
        )
        options = *options, *map(str, store)
        with gateway_process(shared_clock, *scene.options, *options, source=released_source) as url:
            before(Clients(url))
        return scene.gateway(*options)

    return upgraded


@pytest.mark.slow
def test_conversations_of_the_last_release_go_on_with_their_thinking(claude, upgrade):
    agents = {}

    def before(gateway):
        for client in AGENTS:
            for ending in ("a call", "words", "words alone", "the client's words"):
                is_call = ending != "words alone"
                claude.model.script = [Turn([FLAG], "Let me see.")] * is_call
                agent = agents[client, ending] = claude.agent(AGENTS[client], gateway)
                agent.ask(f"Refund order {len(agents)}")
                if ending == "words":
                    agent.step()
                if ending == "the client's words":
                    said = [{"text": "Stopped"}] if client == "converse" else "Stopped"
                    agent.messages.append({"role": "assistant", "content": said})
                if ending != "a call":
                    agent.hear("Go on")

    gateway = upgrade(claude, before, "--no-learn")
    for (client, ending), agent in agents.items():
        move(agent, gateway)
        claude.model.script = [FAR]
        assert (agent.step().names, agent.step().text) == ([FAR], CLOSING_TEXT)
        earlier = 0 if ending == "words alone" else 2
        earlier += ending.startswith("words") and client != "chat"
        assert (agent.reason, claude.thoughts) == ("appended", earlier + 2)
    assert claude.is_intact()


@pytest.mark.slow
def test_a_replaced_list_of_the_last_release_stays_frozen(claude, upgrade):
    claude.model.script, agents = ["search_orders"], []

    def before(gateway):
        agents.append(claude.agent(AGENTS["converse"], gateway))
        agents[0].ask()

    gateway = upgrade(claude, before, *MASK)
    move(agents[0], gateway)
    agents[0].step()
    assert (agents[0].reason, claude.thoughts) == ("signed thinking", 1)


@pytest.mark.slow
def test_the_upgrade_takes_up_stored_responses_but_no_step_that_two_users_shared(gpt, upgrade):
    agents = {}

    def before(gateway):
        gpt.model.script, agents["stored"] = (
            [Turn([FLAG], "Hm.")],
            gpt.agent(ResponsesAgent, gateway, streams=True),
        )
        agents["stored"].is_stateful = True
        agents["stored"].ask()
        for name in ("amber", "birch"):
            need = Turn([("find_tools", {"need": f"secret of {name}"})], "", blind=True)
            gpt.model.script, agents[name] = (
                [need, Turn(text="Hello!")],
                gpt.agent(OpenAIAgent, gateway),
            )
            agents[name].system = f"{SYSTEM} Memory: {name}"
            agents[name].ask("hi")
        for name in ("cedar", "daisy"):
            agents[name] = gpt.agent(OpenAIAgent, gateway, tools=[*TOOLS, function(name)])
            agents[name].ask("hey")

    gateway = upgrade(gpt, before)
    for agent in agents.values():
        move(agent, gateway)
    assert (agents["stored"].step().text, gpt.model.refusals) == (CLOSING_TEXT, [])
    for name, other in ("amber", "birch"), ("cedar", "daisy"):
        agents[name].ask("Go on")
        assert other not in gpt.prompt
