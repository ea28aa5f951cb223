"""One caller harms no other: nothing crosses between them, and no work on an input is unbounded."""

import pytest

from tests.support.agents import OpenAIAgent
from tests.support.samples import MASK, REFUND, TOOLS, function, user
from tests.support.standins import saying
from tests.support.turns import Turn

SENTENCE = "Quarterly planning meeting with the engineering department."
BACKTRACKING = r"^(\w+\s?)*$"


def doubling(keyword, levels=28):
    """Each level refers twice to the next."""
    steps = {f"d{i}": {keyword: [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(levels)}
    last = {"type": "object", "properties": {"title": {"type": "integer"}}}
    return {"$ref": "#/$defs/d0", "$defs": steps | {f"d{levels}": last}}


HOSTILE = {
    "pattern": {
        "type": "object",
        "properties": {"title": {"type": "string", "pattern": BACKTRACKING}},
    },
    "other-draft": {
        "properties": {
            "title": {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": BACKTRACKING}
        }
    },
    "key-pattern": {"patternProperties": {BACKTRACKING: {}}, "additionalProperties": False},
    "anyOf": doubling("anyOf"),
    "allOf": doubling("allOf"),
    "cycle": {"$ref": "#"},
}


def test_a_cookie_goes_neither_to_the_caller_nor_out_with_the_next(serve, openai_server):
    status, _, body = saying("Hi")
    openai_server.script = [(status, {"set-cookie": "session=first; Path=/"}, body)]
    gateway, hello = (
        serve("--upstream", openai_server.url),
        {"model": "m", "messages": [user("Hi")]},
    )
    assert "set-cookie" not in gateway.post("/v1/chat/completions", hello).headers
    gateway.post("/v1/chat/completions", hello, headers={"cookie": "own=1"})
    assert "cookie" not in openai_server.last.headers


@pytest.mark.parametrize("strict", [False, True], ids=["hidden", "strict"])
@pytest.mark.parametrize("name", HOSTILE)
def test_a_schema_that_would_never_finish_condemns_nothing(serve, bedrock, name, strict):
    tool = function(
        "polish_mirror", "Polishes the telescope.", parameters=HOSTILE[name], strict=strict
    )
    call = ("polish_mirror", {"title": 1 if name == "allOf" else SENTENCE, SENTENCE: 1})
    bedrock.script = [Turn([call], blind=True)]
    agent = OpenAIAgent(serve(*MASK), tools=[tool] if strict else [*TOOLS, tool])
    assert (agent.ask().calls, len(bedrock.requests)) == ([call], 1)


def test_only_the_ends_of_a_huge_message_are_searched(serve):
    """Searching all of it would hold the interpreter's lock for seconds."""
    half = f"{REFUND}. " * 20_000
    body = {"messages": f"{half} set_feature_flag {half} lookup_employee {REFUND}", "tools": TOOLS}
    shown = [tool["function"]["name"] for tool in serve().post("/v1/select", body).json()["tools"]]
    assert ("lookup_employee" in shown, "set_feature_flag" in shown) == (True, False)
