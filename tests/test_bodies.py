"""A body reads and writes as plain JSON does, whatever is remembered of its catalog."""

import json

import pytest

from tests.support.samples import CONVERSE_TOOLS, TOOLS, user
from toolmask import InputError
from toolmask.protocols.bodies import read_body, written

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


def test_a_fault_beside_a_known_catalog_is_still_found():
    content = json.dumps(BODIES["tools last"]).encode()
    read_body(content)
    with pytest.raises(InputError, match="not valid JSON"):
        read_body(content[:-1] + b",}")
