"""Ordinary tool loops on the real clients. Each returns the calls made and the last text."""

from tests.support.samples import CONVERSE_TOOLS, MODEL, REFUND, TOOLS, user

MAX_STEPS = 8
RESULT = "private result"


def openai_agent(client):
    messages, calls = [user(REFUND)], []
    for _ in range(MAX_STEPS):
        completion = client.chat.completions.create(model=MODEL, messages=messages, tools=TOOLS)
        message = completion.choices[0].message
        if completion.choices[0].finish_reason != "tool_calls":
            return calls, message.content
        messages.append(message)
        for call in message.tool_calls:
            calls.append(call.function.name)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": RESULT})
    raise AssertionError("the loop did not end")


def converse_agent(client):
    messages, calls = [user([{"text": REFUND}])], []
    for _ in range(MAX_STEPS):
        reply = client.converse(
            modelId=MODEL, messages=messages, toolConfig={"tools": CONVERSE_TOOLS}
        )
        message = reply["output"]["message"]
        if reply["stopReason"] != "tool_use":
            return calls, message["content"][-1]["text"]
        uses = [block["toolUse"] for block in message["content"] if "toolUse" in block]
        calls += [use["name"] for use in uses]
        results = [{"toolUseId": use["toolUseId"], "content": [{"text": RESULT}]} for use in uses]
        messages += [message, user([{"toolResult": result} for result in results])]
    raise AssertionError("the loop did not end")
