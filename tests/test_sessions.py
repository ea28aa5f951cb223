"""The stores, what the gateway writes to them, and thin clients."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support.agents import ConverseAgent, OpenAIAgent
from tests.support.gateway import bearer
from tests.support.samples import (
    MODEL,
    REFUND,
    TOOLS,
    converse_exchange,
    converse_tool,
    exchange,
    function,
    user,
)
from tests.support.turns import CLOSING_TEXT, Turn
from toolmask import SetupError
from toolmask.core.store import RECENT_STEPS, Step
from toolmask.stores.dynamodb import DynamoDbStore
from toolmask.stores.memory import MemoryStore
from toolmask.stores.sqlite import SqliteStore

KEY_OF_FORMAT_2 = "c6f8cb1f97d4323144ac8e6d3f7f3d1de60c9c9e8492cbd9fe2932818501e370"
STEP = Step(position=1, turn="t", calls=("b",), shown=("a", "b"), artifact="untrained")


@pytest.fixture(params=["memory", "sqlite", "dynamodb"])
def store(request, clock, tmp_path):
    if request.param == "sqlite":
        return SqliteStore(tmp_path, 60, clock)
    if request.param == "memory":
        return MemoryStore(60, clock)
    return DynamoDbStore(request.getfixturevalue("table").name, 60, clock)


def test_a_step_stands_until_it_is_replaced_or_expires(store, clock):
    other = replace(STEP, calls=())
    store.add("key", other)
    store.add("key", STEP)
    assert (store.steps("key"), store.steps("another")) == ([STEP], [])
    clock.now += 60
    assert store.steps("key") == []
    store.add("key", other)
    assert store.steps("key") == [other]


def test_writes_clear_expired_rows_from_the_file(tmp_path, clock):
    store = SqliteStore(tmp_path, 60, clock)
    for position in range(300):
        store.add("old", replace(STEP, position=position))
        store.put("old", position, b"", 60)
    clock.now += 60
    for position in range(30):
        store.add("new", replace(STEP, position=position))
    with closing(sqlite3.connect(tmp_path / "sessions.sqlite")) as file:
        keys = file.execute("SELECT id FROM steps UNION SELECT id FROM entries").fetchall()
    assert keys == [("new",)]


def test_every_field_comes_back(store):
    step = replace(STEP, sent_at=9, model="m", reason="r", wanted=("c",), stale_thinking=True)
    step = replace(step, policy="p", masked=True, setting="s", answer_id="i", sealed=b"\x00\xff")
    store.add("key", STEP)
    store.add("key", replace(step, position=2))
    assert store.steps("key", limit=1) == [replace(step, position=2)]
    assert store.steps("key", position=1) == [STEP]


def test_the_latest_steps_come_back_in_order(store):
    for position in reversed(range(RECENT_STEPS + 2)):
        store.add("key", replace(STEP, position=position))
    assert [step.position for step in store.steps("key")] == list(range(2, RECENT_STEPS + 2))


def test_an_item_of_format_1_opens(table, clock):
    item = {"id": "key", "step": 1, "format": 1, "turn": "t", "calls": ["b"], "shown": ["a", "b"]}
    table.put_item(Item=item | {"artifact": "untrained", "expires_at": clock.now + 1})
    assert DynamoDbStore(table.name, 60, clock).steps("key") == [STEP]


def test_a_conversation_that_release_0_3_began_goes_on_with_its_list(serve, table, bedrock, clock):
    """Its item, as that release wrote it for this very request."""
    item = {
        "id": KEY_OF_FORMAT_2,
        "step": 1,
        "format": 2,
        "turn": "t",
        "calls": ["a"],
        "shown": ["a"],
    }
    item |= {"artifact": "untrained", "sent_at": clock.now, "model": MODEL, "reason": "shortlist"}
    item |= {"wanted": [], "stale_thinking": False, "policy": "cheapest", "masked": True}
    table.put_item(Item=item | {"expires_at": clock.now + 60})
    call, result = converse_exchange("a")
    call["content"].insert(
        0, {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "s"}}}
    )
    body = {
        "messages": [user([{"text": "Hi"}]), call, result],
        "toolConfig": {"tools": [converse_tool(function(n)) for n in "ab"]},
    }
    response = serve("--table", table.name, clock=clock).post(
        f"/model/{MODEL}/converse", body, headers=bearer("k")
    )
    assert (response.headers["x-toolmask-reason"], bedrock.last.tool_names) == (
        "signed thinking",
        ["a"],
    )


def test_replicas_share_what_was_appended_through_the_table(serve, table, bedrock):
    bedrock.thinks, bedrock.script = (
        True,
        [Turn(["set_feature_flag"], need="private: set a feature flag")],
    )
    (first := ConverseAgent(serve("--table", table.name))).ask()
    second = ConverseAgent(serve("--table", table.name))
    second.messages = first.messages
    assert (second.step().text, second.reason, bedrock.refusals) == (CLOSING_TEXT, "appended", [])
    assert "private" not in str(table.scan()["Items"])


def test_a_state_folder_that_cannot_be_used_is_named(serve, tmp_path, monkeypatch, caplog):
    (tmp_path / "sessions.sqlite").write_text(
        "not a database, though long enough to be taken for one"
    )
    with pytest.raises(SetupError, match=r"cannot keep sessions in .*not a database"):
        serve("--state", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "sessions.sqlite"))
    assert OpenAIAgent(serve()).ask().text == CLOSING_TEXT
    assert "give --state DIR" in caplog.text


def test_a_session_stores_no_text(serve, table):
    body = {"session_id": "secret", "messages": "secret", "calls": ["secret", "get_order"]}
    serve("--table", table.name).post("/v1/select", body | {"tools": TOOLS})
    items = table.scan()["Items"]
    assert [item["calls"] for item in items if "calls" in item] == [["get_order"]]
    assert "secret" not in str(
        [{**item, "content": bytes(item.get("content", b""))} for item in items]
    )


@pytest.fixture
def select(serve):
    gateway = serve("--no-learn")

    def post(messages, key="a", **fields):
        body = {"messages": messages, "tools": TOOLS} | fields
        return gateway.post("/v1/select", body, headers=bearer(key)).json()

    return post


def test_select_answers_like_the_library_under_any_policy(select, selector):
    expected = selector.select(REFUND, TOOLS)
    ranking = [list(pair) for pair in expected.ranking]
    assert select(REFUND) == {"tools": expected.tools, "ranking": ranking, "reason": "shortlist"}


def test_a_thin_client_gets_what_the_whole_history_would_give(select):
    history = [user(REFUND), *exchange("search_orders"), *exchange("create_refund")]
    select(REFUND, session_id="s")
    select(REFUND, session_id="s", calls=["search_orders"])
    assert select([user(REFUND), *exchange("create_refund")], session_id="s") == select(history)
    earlier_calls = history[1:]
    assert select(CLOSING_TEXT, session_id="s") == select([*earlier_calls, user(CLOSING_TEXT)])


def test_sessions_are_kept_apart_by_id_and_by_caller(select):
    with_call = select(REFUND, session_id="s", calls=["search_orders"])
    fresh = select(REFUND)
    assert select(REFUND, session_id="t") == select(REFUND, "b", session_id="s") == fresh
    assert select(REFUND, session_id="s") == with_call != fresh


def test_a_lost_session_shows_every_tool(serve):
    body = {"messages": REFUND, "tools": TOOLS, "session_id": "s"}
    answer = serve("--table", "unreachable").post("/v1/select", body).json()
    assert (answer["tools"], answer["reason"]) == (TOOLS, "session lost")
