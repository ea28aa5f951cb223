"""A body reads and writes as plain JSON does, whatever is remembered of its catalog."""

import asyncio
import json
import math
import threading

import pytest

from tests.support.samples import CONVERSE_TOOLS, TOOLS, user
from toolmask import InputError
from toolmask.core.memo import per_catalog
from toolmask.core.threads import quickly
from toolmask.protocols.bodies import read_body, written, written_reply

BODIES = {
    "tools last": {"messages": [user("Hi")], "tools": TOOLS},
    "tools first": {"tools": TOOLS, "messages": [user("é \ud83d")]},
    "one more tool": {"tools": [*TOOLS, {"name": "extra"}]},
    "one tool fewer": {"tools": TOOLS[:-1]},
    "converse": {"toolConfig": {"tools": CONVERSE_TOOLS, "toolChoice": {"auto": {}}}},
    "another object's": {"metadata": {"tools": TOOLS}, "tools": TOOLS[:3]},
    "only another object's": {"metadata": {"tools": TOOLS}},
    "in a text": {"messages": [user(json.dumps({"tools": TOOLS}))]},
}


@pytest.mark.parametrize("name", BODIES)
def test_a_known_catalog_changes_nothing(name):
    for body in (BODIES["tools last"], BODIES[name], BODIES[name]):
        read = read_body(json.dumps(body).encode())
        assert (read, json.loads(written(read))) == (body, body)


def test_a_catalog_is_parsed_once():
    first, second = (read_body(json.dumps({"tools": TOOLS, "n": n}).encode()) for n in range(2))
    assert first["tools"] is second["tools"]


def test_what_follows_from_a_catalog_of_megabytes_is_worked_out_once():
    content, runs = json.dumps({"tools": [{"description": "x" * 8 * 2**20}]}).encode(), []

    @per_catalog
    def copied(tools, step):
        runs.append(step)
        return [*tools]

    for _ in range(2):
        tools = read_body(content)["tools"]
        for step in range(12):
            tools = copied(tools, step)
    assert runs == [*range(12)]


def test_a_request_goes_on_when_its_catalog_is_pushed_out():
    content = json.dumps({"tools": TOOLS}).encode()
    body = read_body(content)
    read_body(json.dumps({"tools": [{"description": "x" * 13 * 2**20}]}).encode())

    assert json.loads(written(body)) == {"tools": TOOLS}
    assert read_body(content)["tools"] is not body["tools"]


@pytest.mark.parametrize(
    ("messages", "is_quick"),
    [([user("Hi")], True), ([user("Hi " * 100_000)], False), ([user("Hi")] * 2000, False)],
)
def test_only_a_small_request_over_a_known_catalog_is_read_on_the_event_loop(messages, is_quick):
    tools = [{"name": f"first_of_{len(str(messages))}"}, *TOOLS]
    content = json.dumps({"tools": tools, "messages": messages}).encode()

    def is_on_loop():
        assert read_body(content)["messages"] == messages
        return threading.current_thread() is threading.main_thread()

    assert [asyncio.run(quickly(is_on_loop)) for _ in range(2)] == [False, is_quick]


def test_a_fault_beside_a_known_catalog_is_still_found():
    content = json.dumps(BODIES["tools last"]).encode()
    read_body(content)
    with pytest.raises(InputError, match="not valid JSON"):
        read_body(content[:-1] + b",}")


@pytest.mark.parametrize("number", ["1e999", "-1E400", "NaN", "Infinity"])
def test_a_number_that_could_not_be_written_again_is_refused(number):
    with pytest.raises(InputError, match=f"{number} is not a finite number"):
        read_body(f'{{"tools": [{{"maximum": {number}}}]}}'.encode())


def test_large_and_small_numbers_survive():
    body = {"numbers": [2**64, -(10**30), 1.7976931348623157e308, 5e-324, 0.1, -0.0]}
    assert repr(json.loads(written(read_body(json.dumps(body).encode())))) == repr(body)


def test_a_reply_that_repeats_the_tools_keeps_the_services_own_values():
    tools = read_body(json.dumps({"tools": TOOLS}).encode())["tools"]
    event = {"type": "response.completed", "response": {"tools": tools, "logprob": -math.inf}}
    assert json.loads(written_reply(event)) == event
