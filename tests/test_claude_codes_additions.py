"""What Claude Code adds to a request costs its user neither the ranking nor the cache."""

import pytest

from tests.support.samples import TOOLS, assistant, messages_tool, user

REMINDER = {
    "type": "text",
    "text": "<system-reminder>\nRefund payments and cancel orders as the shop's notes say. "
    "Send the customer an email about each invoice.\n</system-reminder>",
}
ASKED = {"type": "text", "text": "Who is on call?"}
BILLING = "x-anthropic-billing-header: cc_version=2.1; cch=5f3a1;"


def test_a_reminder_is_no_part_of_the_request(selector):
    call = assistant([{"type": "tool_use", "id": "1", "name": "get_on_call", "input": {}}])
    result = {"type": "tool_result", "tool_use_id": "1", "content": "Ada"}
    plain = [user([ASKED]), call, user([result])]
    reminded = [user([REMINDER, ASKED]), call, user([result, REMINDER])]
    for end in (1, 3):
        ours, expected = (selector.select(each[:end], TOOLS) for each in (reminded, plain))
        assert ours.ranking == expected.ranking


@pytest.mark.parametrize(
    "system",
    [[{"type": "text", "text": text} for text in (BILLING, "Be kind.")], f"{BILLING}\nBe kind."],
    ids=["blocks", "a string"],
)
@pytest.mark.parametrize("service", ["anthropic_api", "claude", "gpt"])
def test_the_line_for_billing_goes_to_anthropic_alone(request, service, system):
    scene = request.getfixturevalue(service)
    body = {"model": scene.name, "max_tokens": 99, "system": system}
    body |= {"messages": [user([ASKED])], "tools": [*map(messages_tool, TOOLS)]}
    assert scene.gateway().post("/v1/messages", body).status_code == 200
    assert (BILLING in scene.prompt, "Be kind." in scene.prompt) == (
        service == "anthropic_api",
        True,
    )
