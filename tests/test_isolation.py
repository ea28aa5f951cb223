"""One caller harms no other: nothing crosses between them, and no work on an input is unbounded."""

import unicodedata

import pytest

from tests.support.agents import OpenAIAgent
from tests.support.samples import MASK, MODEL, REFUND, TOOLS, function, user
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


@pytest.mark.parametrize("role", ["user", "system", "assistant"])
def test_only_the_ends_of_a_huge_message_are_analysed(serve, bedrock, monkeypatch, role):
    analysed, normalize = [], unicodedata.normalize
    monkeypatch.setattr(
        "unicodedata.normalize",
        lambda form, text: analysed.append(len(text)) or normalize(form, text),
    )
    huge = {"role": role, "content": f"{REFUND}. " * 40_000}
    messages = [huge] if role == "user" else [user("Hello"), huge, user(REFUND)]
    body = {"model": MODEL, "messages": messages, "tools": TOOLS}
    response = serve(*MASK).post("/v1/chat/completions", body)
    assert response.headers["x-toolmask-reason"] == "shortlist"
    assert 0 < sum(analysed) < len(huge["content"]) / 10
