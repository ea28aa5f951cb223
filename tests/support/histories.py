"""A client's copy of a conversation in each protocol, in a form that is easy to edit.

A history is a list of entries: ("user", text), ("results", [(id, text)]) or ("answer", parts).
"""

import base64
import json
from dataclasses import dataclass
from itertools import groupby

from botocore.eventstream import EventStreamBuffer

from tests.support.agents import extend
from tests.support.samples import converse_tool, messages_tool, responses_tool


@dataclass(frozen=True)
class Part:
    kind: str
    text: str = ""
    """Of text or a thought; or a call's id."""
    block: dict | None = None
    """As it came, unless it is text."""


def _alternating(messages):
    return [
        {"role": role, "content": [block for _, blocks in alike for block in blocks]}
        for role, alike in groupby(messages, lambda message: message[0])
    ]


def _sse_events(content):
    *whole, _ = content.split(b"\n\n")
    lines = (line for event in whole for line in event.splitlines())
    return [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]


def _aws_events(content):
    (buffer := EventStreamBuffer()).add_data(content)
    return [{e.headers.get(":event-type", "error"): json.loads(e.payload)} for e in buffer]


def _thinking(model):
    is_budgeted = "-4-" in model or "-3-" in model
    return {"type": "enabled", "budget_tokens": 1024} if is_budgeted else {"type": "adaptive"}


class Messages:
    """`streamed` reads what has come so far: its whole blocks, and any text that has begun."""

    events = staticmethod(_sse_events)

    def request(self, model, system, tools, history, streams):
        messages = []
        for kind, value in history:
            if kind == "answer":
                blocks = [part.block or {"type": "text", "text": part.text} for part in value]
            elif kind == "user":
                blocks = [{"type": "text", "text": value}]
            else:
                blocks = [{"type": "tool_result", "tool_use_id": i, "content": t} for i, t in value]
            messages.append(("assistant" if kind == "answer" else "user", blocks))
        body = {"max_tokens": 4000, "system": system, "messages": _alternating(messages)}
        body |= {"tools": [*map(messages_tool, tools)], "thinking": _thinking(model)}
        return self.addressed(model, body, streams)

    def addressed(self, model, body, streams):
        return "/v1/messages", body | {"model": model, "stream": streams}

    def whole(self, reply):
        return [*map(self._part, reply["content"])]

    def _part(self, block):
        if block["type"] == "text":
            return Part("text", block["text"])
        kind = {"thinking": "thought", "tool_use": "call"}.get(block["type"], "other")
        return Part(kind, block.get("thinking", block.get("id", "")), block)

    def streamed(self, events):
        blocks, block = [], {}
        for event in events:
            if event["type"] == "content_block_start":
                block = dict(event["content_block"])
            elif event["type"] == "content_block_delta":
                extend(block, {k: v for k, v in event["delta"].items() if k != "type"})
            elif event["type"] == "content_block_stop":
                if "partial_json" in block:
                    block["input"] = json.loads(block.pop("partial_json"))
                blocks, block = [*blocks, block], {}
        blocks += [block] if block.get("text") else []
        return self.whole({"content": blocks}), bool(events) and events[-1][
            "type"
        ] == "message_stop"


class Invoke(Messages):
    def addressed(self, model, body, streams):
        path = f"/model/{model}/invoke{'-with-response-stream' * streams}"
        return path, body | {"anthropic_version": "bedrock-2023-05-31"}

    def events(self, content):
        chunks = (event["chunk"] for event in _aws_events(content) if "chunk" in event)
        return [json.loads(base64.b64decode(chunk["bytes"])) for chunk in chunks]


class Converse:
    events = staticmethod(_aws_events)

    def request(self, model, system, tools, history, streams):
        messages = []
        for kind, value in history:
            if kind == "answer":
                blocks = [part.block or {"text": part.text} for part in value]
            elif kind == "user":
                blocks = [{"text": value}]
            else:
                blocks = [
                    {"toolResult": {"toolUseId": i, "content": [{"text": t}]}} for i, t in value
                ]
            messages.append(("assistant" if kind == "answer" else "user", blocks))
        body = {"system": [{"text": system}], "messages": _alternating(messages)}
        body["toolConfig"] = {"tools": [*map(converse_tool, tools)]}
        if "claude" in model:
            body["additionalModelRequestFields"] = {"thinking": _thinking(model)}
        return f"/model/{model}/converse{'-stream' * streams}", body

    def whole(self, reply):
        return [*map(self._part, reply["output"]["message"]["content"])]

    def _part(self, block):
        if "text" in block:
            return Part("text", block["text"])
        if "toolUse" in block:
            return Part("call", block["toolUse"]["toolUseId"], block)
        return Part("thought", block["reasoningContent"]["reasoningText"]["text"], block)

    def streamed(self, events):
        blocks, block = [], {}
        for kind, payload in (item for event in events for item in event.items()):
            extend(block, payload.get("start") or payload.get("delta") or {})
            if kind == "contentBlockStop":
                if use := block.get("toolUse"):
                    use["input"] = json.loads(use["input"] or "{}")
                if thought := block.get("reasoningContent"):
                    block = {"reasoningContent": {"reasoningText": thought}}
                blocks, block = [*blocks, block], {}
        blocks += [block] if block.get("text") else []
        return [*map(self._part, blocks)], bool(events) and "metadata" in events[-1]


class Chat:
    events = staticmethod(_sse_events)

    def request(self, model, system, tools, history, streams):
        messages = [{"role": "system", "content": system}]
        for kind, value in history:
            if kind == "answer":
                calls = [part.block for part in value if part.kind == "call"]
                text = "".join(part.text for part in value if part.kind == "text")
                said = {"role": "assistant", "content": text or None}
                messages.append(said | ({"tool_calls": calls} if calls else {}))
            elif kind == "user":
                messages.append({"role": "user", "content": value})
            else:
                messages += [{"role": "tool", "tool_call_id": i, "content": t} for i, t in value]
        body = {"model": model, "messages": messages, "tools": tools, "stream": streams}
        return "/v1/chat/completions", body | {"reasoning_effort": "low"}

    def whole(self, reply):
        message = reply["choices"][0]["message"]
        calls = [Part("call", call["id"], call) for call in message.get("tool_calls") or []]
        return [*[Part("text", message["content"])] * bool(message["content"]), *calls]

    def streamed(self, events):
        text, calls, choices = "", {}, [c for event in events for c in event.get("choices", [])]
        for delta in (choice["delta"] for choice in choices):
            text += delta.get("content") or ""
            for fragment in delta.get("tool_calls", []):
                extend(calls.setdefault(fragment.pop("index"), {}), fragment)
        is_whole = any(choice["finish_reason"] for choice in choices)
        message = {"content": text, "tool_calls": [*calls.values()] * is_whole}
        return self.whole({"choices": [{"message": message}]}), is_whole


class Responses:
    events = staticmethod(_sse_events)
    is_stateful = False

    def request(self, model, system, tools, history, streams):
        items, fields = [], {"store": self.is_stateful}
        for kind, value in history:
            if kind == "answer" and self.is_stateful:
                items, fields["previous_response_id"] = [], value[-1].text
            elif kind == "answer":
                items += [self._item(part) for part in value if part.kind != "id"]
            elif kind == "user":
                items.append({"role": "user", "content": value})
            else:
                items += [
                    {"type": "function_call_output", "call_id": i, "output": t} for i, t in value
                ]
        body = {"model": model, "instructions": system, "input": items, "stream": streams, **fields}
        body |= {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}
        return "/v1/responses", body | {"tools": [*map(responses_tool, tools)]}

    def _item(self, part):
        """Like Codex, it sends back no item's id."""
        item = part.block or {"role": "assistant", "content": part.text}
        return {name: value for name, value in item.items() if name != "id"}

    def whole(self, reply):
        return [*map(self._part, reply["output"]), *[Part("id", reply["id"])] * self.is_stateful]

    def _part(self, item):
        if item["type"] == "message":
            return Part("text", "".join(part["text"] for part in item["content"]))
        if item["type"] == "reasoning":
            return Part("thought", "".join(part["text"] for part in item["summary"]), item)
        return Part("call" if "call_id" in item else "other", item.get("call_id", ""), item)

    def streamed(self, events):
        items, text = [], ""
        for event in events:
            if event["type"] == "response.output_item.done":
                items, text = [*items, event["item"]], ""
            text += event["delta"] if event["type"] == "response.output_text.delta" else ""
        items += [{"type": "message", "content": [{"text": text}]}] * bool(text)
        answer_id = events[0].get("response", {}).get("id", "") if events else ""
        is_whole = bool(events) and events[-1]["type"] == "response.completed"
        return self.whole({"output": items, "id": answer_id}), is_whole


class StoredResponses(Responses):
    is_stateful = True


PROTOCOLS = {
    "chat": Chat(),
    "converse": Converse(),
    "messages": Messages(),
    "invoke": Invoke(),
    "responses": Responses(),
    "stored responses": StoredResponses(),
}
