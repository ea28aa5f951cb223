"""Counts of tool names: what is counted, where it is kept, and what it changes."""

import json
import random
import sqlite3
import uuid

import boto3
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agents import MessagesAgent
from tests.support.logs import invoke
from tests.support.samples import NAMES, TOOLS, UNRELATED, exchange, function, user
from toolmask import Counts, InputError, Selector, SetupError
from toolmask.core.keys import named_key
from toolmask.selection.counts import AFTER, USED, Sighting
from toolmask.stores.counts import Owner, StoredCounts
from toolmask.stores.dynamodb import DynamoDbStore
from toolmask.stores.memory import MemoryStore
from toolmask.stores.sqlite import SqliteStore

HABIT = ["search_orders", UNRELATED]


def counted(conversations, counts=None, at=0):
    counts = counts or Counts()
    for calls in conversations:
        answers = [(name,) for name in calls]
        for number, answer in enumerate(answers):
            counts.add(Sighting.of(answers[:number], answer, at))
    return counts


def shown(*options):
    return json.loads(invoke("counts", "show", "--json", *options).stdout)


def work(gateway, model, number, calls=HABIT, **options):
    model.script = [*calls]
    return MessagesAgent(gateway, **options).run(
        f"Look up order {number} for a confidential client"
    )


@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=60))
def test_one_conversation_counts_as_one_however_it_loops(calls):
    counts = counted([calls])
    assert counts.conversations == 1
    assert counts.row(USED) == pytest.approx(dict.fromkeys(calls, 1))
    assert all(n == pytest.approx(1) for name in "abcd" for n in counts.row(AFTER, name).values())


def test_counts_fade_by_conversations_and_by_days():
    drifted = counted([["new"]] * 400, counted([["old"]] * 400))
    assert (drifted.row(USED)["new"] > 5 * drifted.row(USED)["old"], drifted.front) == (
        True,
        ("new",),
    )
    aged = counted([["new"]], counted([["old"]] * 8, at=1), at=1 + 90 * 86_400)
    assert aged.row(USED)["old"] == pytest.approx(1, rel=0.05)


def test_counts_are_bounded_and_fit_in_a_dynamodb_item():
    draw = random.Random(0)
    counts = counted(
        [[draw.randbytes(64).hex() for _ in range(12)] for _ in range(1500)] + [["x" * 999]]
    )
    content = counts.to_bytes()
    assert (len(content) < 300_000, len(Counts.from_bytes(content).row(USED))) == (True, 1000)


def test_front_tools_change_seldom():
    counts, fronts = Counts(), []
    for number in range(300):
        fronts.append(
            counted([["always", *["half"] * (number % 2), f"rare{number}"]], counts).front
        )
    assert fronts == [()] * 19 + [("always",)] * 281


def test_the_library_learns_each_call_once_and_keeps_no_text(selector):
    own, asked = Selector(), [user("Look up order 9"), *exchange("search_orders")]
    for number in range(10):
        messages = [user(f"Look up secret order {number}"), *exchange("search_orders")]
        own.learn(messages, TOOLS)
        own.learn([*messages, *exchange(UNRELATED), *exchange("secret words")], TOOLS)
    again = Selector(counts=Counts.from_bytes(own.counts.to_bytes()))
    selection = again.select(asked, TOOLS)
    assert (selection.learned_from, own.counts.row(USED).keys()) == (10, {*HABIT})
    assert UNRELATED in dict(selection.ranking[:3]) and UNRELATED in selection.names
    assert UNRELATED not in selector.select(asked, TOOLS).names
    with pytest.raises(SetupError, match="damaged"):
        Counts.from_bytes(b"nonsense")


def test_counts_correct_a_trained_artifact_too(artifacts):
    asked = [user("Refund order 1042"), *exchange("search_orders")]
    plain, both = (
        Selector.load(artifacts("fused"), counts=c) for c in (None, counted([HABIT] * 40))
    )
    chances = [dict(each.select(asked, TOOLS).ranking)[UNRELATED] for each in (plain, both)]
    assert chances[1] > 20 * chances[0]


def test_the_gateway_stops_missing_a_habit_and_a_restart_keeps_it(
    serve, bedrock, clock, records, tmp_path
):
    options = "--state", str(tmp_path), "--control", "0", "--loading", "append"
    gateway = serve(*options, clock=clock)
    for number in range(6):
        work(gateway, bedrock, number)
    assert [r.get("recoveries") for r in records()][1::3][::5] == [1, None]
    work(serve(*options, clock=clock), bedrock, 7)
    assert {(r.get("recoveries"), r["learned_from"] >= 6) for r in records()} == {(None, True)}
    kept = sqlite3.connect(tmp_path / "sessions.sqlite").execute("SELECT * FROM entries").fetchall()
    assert UNRELATED in str(kept) and "confidential" not in str(kept)


def test_a_retry_counts_once(serve, bedrock):
    gateway, bedrock.script = serve(), ["search_orders"] * 3
    for _ in range(3):
        MessagesAgent(gateway).ask()
    assert [(each["conversations"], each["used"]) for each in shown().values()] == [
        (1, {"search_orders": 1})
    ]


def test_usual_tools_join_the_front_but_never_inside_a_conversation(serve, bedrock, clock):
    def front():
        return [
            tool["name"] for tool in bedrock.last.body["tools"] if not tool.get("defer_loading")
        ]

    gateway, bedrock.thinks = serve("--control", "0", "--loading", "append", clock=clock), True
    bedrock.script, early = ["get_order"], MessagesAgent(gateway)
    early.think()
    early.ask()
    before = front()
    for number in range(20):
        work(gateway, bedrock, number, [UNRELATED])
    assert {*front()} == {*before, UNRELATED}
    early.step()
    assert (front(), bedrock.refusals, bedrock.dropped) == (before, [], 0)


def test_equal_conversations_keep_their_reasoning_while_the_counts_move(serve, bedrock, clock):
    gateway, bedrock.thinks = serve("--control", "0", "--loading", "append", clock=clock), True
    first, second = MessagesAgent(gateway), MessagesAgent(gateway)
    first.think(), second.think()
    first.ask("Look up an order")
    for number in range(4):
        work(gateway, bedrock, number, [UNRELATED])
    second.ask("Look up an order")
    first.ask("And then?")
    assert (bedrock.refusals, bedrock.dropped) == ([], 0)


def test_each_key_has_its_own_counts_and_one_can_be_reset(
    serve, bedrock, clock, records, monkeypatch
):
    keys = {name: named_key(name, 32 * "k") for name in ("billing", "support")}
    gateway = serve("--keys", ",".join(keys.values()), clock=clock)
    work(gateway, bedrock, 1, key=keys["billing"])
    work(gateway, bedrock, 2, ["get_order"], key=keys["support"])
    assert {name: [*each["used"]] for name, each in shown().items()} == {
        "billing": HABIT,
        "support": ["get_order"],
    }
    assert f"100%  search_orders, then {UNRELATED}" in invoke("counts", "show").stdout
    monkeypatch.setattr("time.time", clock)
    invoke("counts", "reset", "--agent", "billing")
    assert [each["conversations"] for each in shown().values()] == [0, 1]
    clock.now, _ = clock.now + 31, records()
    work(gateway, bedrock, 3, [], key=keys["billing"])
    assert "learned_from" not in records()[0]
    with pytest.raises(InputError, match="there are: billing, support"):
        invoke("counts", "reset", "--agent", "nobody")


def test_a_catalog_keeps_its_counts_when_a_tool_is_added(serve, bedrock):
    gateway = serve()
    work(gateway, bedrock, 1)
    work(gateway, bedrock, 2, tools=[*TOOLS, function("polish_mirror")])
    work(gateway, bedrock, 3, ["zap_1"], tools=[function(f"zap_{n}") for n in range(3)])
    assert sorted(each["conversations"] for each in shown().values()) == [1, 2]


@given(st.integers(0, 10**6), st.integers(4, 900))
def test_a_catalog_is_known_again_after_a_small_change(seed, size):
    names = [f"tool_{seed}_{n}" for n in range(size)]
    owner = Owner.of("default", names, [])
    assert Owner.of("default", [*names, "one_more"], [owner]).name == owner.name
    assert Owner.of("default", NAMES, [owner]).name != owner.name


def test_with_the_counts_store_down_ranking_goes_on(serve, bedrock, monkeypatch, records):
    def fail(store, key, *rest, newest=SqliteStore.newest, **options):
        if not key.startswith("session#"):
            raise sqlite3.OperationalError
        return newest(store, key, *rest, **options)

    monkeypatch.setattr(SqliteStore, "newest", fail)
    assert work(serve("--control", "0", "--loading", "append"), bedrock, 1)[0] == HABIT
    assert {(r["reason"], r["store_error"]) for r in records()} == {
        ("appended", "OperationalError")
    }


@pytest.fixture(params=["memory", "sqlite", "dynamodb"])
def journal(request, tmp_path, clock):
    if request.param != "dynamodb":
        return (
            MemoryStore(1, clock) if request.param == "memory" else SqliteStore(tmp_path, 1, clock)
        )
    request.getfixturevalue("bucket")
    keys = ("id", "S", "HASH"), ("step", "N", "RANGE")
    boto3.client("dynamodb").create_table(
        TableName=(name := uuid.uuid4().hex),
        KeySchema=[{"AttributeName": key, "KeyType": role} for key, _, role in keys],
        AttributeDefinitions=[
            {"AttributeName": key, "AttributeType": kind} for key, kind, _ in keys
        ],
        BillingMode="PAY_PER_REQUEST",
    )
    return DynamoDbStore(name, 1, clock)


def test_four_replicas_lose_and_double_nothing_as_they_sum(journal, clock):
    replicas, draw = [StoredCounts(journal, clock) for _ in range(4)], random.Random(0)
    for number in range(130):
        clock.now += draw.choice([0, 0, 3])
        draw.choice(replicas).add("shop", Sighting.of([], ("get_order",), clock.now))
        if number % 10 == 0:
            assert draw.choice(replicas).read("shop")[0].conversations == number + 1
    clock.now += 7200
    replicas[0].read("shop")
    clock.now += 40 * 86_400  # Only the sum is left.
    assert (replicas[1].read("shop")[0].conversations, journal.newest("counts#shop", 9)) == (
        130,
        [],
    )


def test_counts_of_a_later_format_are_not_misread(clock):
    journal = MemoryStore(1, clock)
    journal.put("counts#shop", 1, b'{"toolmask_counts": 2}', 99)
    with pytest.raises(SetupError, match="format 2; upgrade"):
        StoredCounts(journal, clock).read("shop")
