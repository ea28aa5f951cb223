"""Ordinary tool loops on the real clients, whole or streamed."""

import json
import threading
from dataclasses import dataclass

import anthropic
from openai import omit
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.lib.streaming.responses import ResponseStreamState

from tests.support.samples import (
    MODEL,
    REFUND,
    TOOLS,
    converse_tool,
    messages_tool,
    responses_tool,
    user,
)

MAX_STEPS = 8
PATIENCE = 30
RESULT = "private result"


@dataclass
class Reply:
    text: str
    calls: list
    """(name, arguments)"""
    reasoning: str
    finish: str
    tokens: tuple
    """The whole prompt, its cached part, and the output."""

    @property
    def names(self):
        return [name for name, _ in self.calls]


class Agent:
    def __init__(self, gateway, *, streams=False, key=None, tools=TOOLS, model=MODEL):
        self.gateway, self.streams, self.tools, self.model = gateway, streams, tools, model
        self.key, self.client, self.replicas = key, self.connect(key), None
        self.messages, self.system, self.fields, self.headers = [], None, {}, {}
        self.on_event = lambda event: None

    @property
    def reason(self):
        return self.headers["x-toolmask-reason"]

    def step(self):
        if self.replicas:
            self.gateway = next(self.replicas)
            self.client = self.connect(self.key)
        return self.call()

    def ask(self, text=REFUND):
        """One model call."""
        self.hear(text)
        return self.step()

    def run(self, text=REFUND):
        """The calls made, and the last text."""
        self.hear(text)
        calls = []
        for _ in range(MAX_STEPS):
            if not (reply := self.step()).calls:
                return calls, reply.text
            calls += reply.names
        raise AssertionError("the loop did not end")


def until_seen(agent, mark):
    """Stops the model just after it has sent `mark`, until the client has that too."""
    seen, sent, in_time = threading.Event(), [], []
    agent.on_event = lambda event: mark in json.dumps(event) and seen.set()

    def pause(event):
        if sent and not in_time:
            in_time.append(seen.wait(PATIENCE))
        sent.extend([event] if mark in json.dumps(event) else [])

    return pause, in_time


class OpenAIAgent(Agent):
    """Like most frameworks, it sends back only the standard fields of a message."""

    def connect(self, key):
        return self.gateway.openai(key or "unused")

    def hear(self, text):
        self.messages.append(user(text))

    def think(self):
        self.fields["reasoning_effort"] = "low"

    def call(self):
        system = [{"role": "system", "content": self.system}] if self.system else []
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        response = self.client.chat.completions.with_raw_response.create(
            model=self.model,
            messages=system + self.messages,
            extra_body={"tools": self.tools},  # The SDK takes long to look through them.
            **self.fields | (streamed if self.streams else {}),
        )
        self.headers, completion = response.headers, response.parse()
        if self.streams:
            state = ChatCompletionStreamState()
            for chunk in completion:
                self.on_event(chunk.to_dict())
                state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        self.answered_by, (choice,), usage = completion.model, completion.choices, completion.usage
        message = choice.message
        calls = [(c.id, c.function.name, c.function.arguments) for c in message.tool_calls or []]
        sent = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": a}}
            for i, n, a in calls
        ]
        said = {"role": "assistant", "content": message.content}
        self.messages.append(said | {"tool_calls": sent} if sent else said)
        self.messages += [{"role": "tool", "tool_call_id": i, "content": RESULT} for i, *_ in calls]
        cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
        return Reply(
            message.content or "",
            [(name, json.loads(arguments)) for _, name, arguments in calls],
            getattr(message, "reasoning_content", ""),
            choice.finish_reason,
            (usage.prompt_tokens, cached, usage.completion_tokens),
        )


class ConverseAgent(Agent):
    tool_choice = None

    def connect(self, key):
        return self.gateway.boto3(key)

    def hear(self, text):
        if self.messages and self.messages[-1]["role"] == "user":
            raise AssertionError("the model has yet to answer")
        self.messages.append(user([{"text": text}]))

    def think(self):
        """The model does so by default."""

    def call(self):
        reply = (self.client.converse_stream if self.streams else self.client.converse)(
            modelId=self.model,
            messages=self.messages,
            toolConfig={"tools": [converse_tool(tool) for tool in self.tools]}
            | (self.tool_choice or {}),
            **self.fields | ({"system": [{"text": self.system}]} if self.system else {}),
        )
        self.headers = reply["ResponseMetadata"]["HTTPHeaders"]
        self.answered_by = self.headers["x-toolmask-model"]
        if self.streams:
            reply = assembled_converse(reply["stream"], self.on_event)
        message, usage = reply["output"]["message"], reply["usage"]
        blocks = message["content"]
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        results = [{"toolUseId": use["toolUseId"], "content": [{"text": RESULT}]} for use in uses]
        self.messages += (
            [message, user([{"toolResult": r} for r in results])] if uses else [message]
        )
        thoughts = [
            b["reasoningContent"]["reasoningText"] for b in blocks if "reasoningContent" in b
        ]
        output = usage["outputTokens"]
        return Reply(
            "".join(block.get("text", "") for block in blocks),
            [(use["name"], use["input"]) for use in uses],
            "".join(thought["text"] for thought in thoughts),
            reply["stopReason"],
            (usage["totalTokens"] - output, usage["cacheReadInputTokens"], output),
        )


def assembled_converse(stream, on_event=lambda event: None):
    """Strict: one message, whose blocks come one at a time and count from 0."""
    reply, blocks, block, kinds = {}, [], {}, []
    for event in stream:
        on_event(event)
        ((kind, payload),) = event.items()
        kinds.append(kind)
        assert payload.get("contentBlockIndex", len(blocks)) == len(blocks)
        if kind == "contentBlockStart":
            block = {"toolUse": payload["start"]["toolUse"] | {"input": ""}}
        elif kind == "contentBlockDelta":
            extend(block, payload["delta"])
        elif kind == "contentBlockStop":
            if use := block.get("toolUse"):
                use["input"] = json.loads(use["input"] or "{}")
            if reasoning := block.get("reasoningContent"):
                block = {"reasoningContent": {"reasoningText": reasoning}}
            blocks, block = [*blocks, block], {}
        else:
            reply |= payload
    frame = [kind for kind in kinds if "Block" not in kind]
    assert frame == [kinds[0], *kinds[-2:]] == ["messageStart", "messageStop", "metadata"]
    return reply | {"output": {"message": {"role": "assistant", "content": blocks}}}


def extend(block, delta):
    for name, value in delta.items():
        if isinstance(value, dict):
            extend(block.setdefault(name, {}), value)
        else:
            block[name] = block.get(name, "") + value


class MessagesAgent(Agent):
    def connect(self, key):
        return anthropic.Anthropic(
            base_url=self.gateway.url, api_key=key or "unused", max_retries=0
        )

    def hear(self, text):
        self.messages.append(user(text))

    def think(self):
        self.fields["thinking"] = {"type": "adaptive"}

    def call(self):
        fields = {"model": self.model, "max_tokens": 4000, "messages": self.messages}
        fields |= {"extra_body": {"tools": [*map(messages_tool, self.tools)]}}
        fields |= self.fields | ({"system": self.system} if self.system else {})
        if self.streams:
            with self.client.messages.stream(**fields) as stream:
                for event in stream:
                    self.on_event(event.to_dict(warnings=False))
                message, self.headers = stream.get_final_message(), stream.response.headers
        else:
            response = self.client.messages.with_raw_response.create(**fields)
            message, self.headers = response.parse(), response.headers
        self.answered_by, blocks, usage = message.model, message.content, message.usage
        uses = [block for block in blocks if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": u.id, "content": RESULT} for u in uses]
        self.messages += [
            {"role": "assistant", "content": blocks},
            *([user(results)] if uses else []),
        ]
        cached = usage.cache_read_input_tokens
        return Reply(
            "".join(block.text for block in blocks if block.type == "text"),
            [(use.name, use.input) for use in uses],
            "".join(block.thinking for block in blocks if block.type == "thinking"),
            message.stop_reason,
            (
                usage.input_tokens + cached + usage.cache_creation_input_tokens,
                cached,
                usage.output_tokens,
            ),
        )


class InvokeAgent(MessagesAgent):
    def connect(self, key):
        return anthropic.AnthropicBedrock(
            base_url=self.gateway.url,
            api_key=key or "unused",
            aws_region="us-east-1",
            max_retries=0,
        )


class ResponsesAgent(OpenAIAgent):
    """With `is_stateful` it sends only what is new, and names the last response."""

    is_stateful = False

    def think(self):
        self.fields |= {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}

    def call(self):
        tools = [responses_tool(tool) for tool in self.tools]
        raw = self.client.responses.with_raw_response.create(
            model=self.model,
            input=self.messages,
            stream=self.streams,
            extra_body={"tools": tools},
            **self.fields | ({"instructions": self.system} if self.system else {}),
        )
        self.headers, response = raw.headers, raw.parse()
        response = self._assembled(response) if self.streams else response
        assert [tool.to_dict() for tool in response.tools] == tools
        self.answered_by, items, usage = response.model, response.output, response.usage
        calls = [item for item in items if item.type == "function_call"]
        results = [
            {"type": "function_call_output", "call_id": c.call_id, "output": RESULT} for c in calls
        ]
        self.messages += [item.to_dict() for item in items] + results
        if self.is_stateful:
            self.messages, self.fields["previous_response_id"] = results, response.id
        return Reply(
            response.output_text,
            [(call.name, json.loads(call.arguments)) for call in calls],
            "".join(
                part.text for item in items if item.type == "reasoning" for part in item.summary
            ),
            "tool_calls" if calls else "stop",
            (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens),
        )

    def _assembled(self, stream):
        """Strict: events count from 0, and the deltas, the items and the response all agree."""
        state, items, text = ResponseStreamState(input_tools=omit, text_format=omit), [], ""
        for number, event in enumerate(stream):
            self.on_event(event.to_dict())
            state.handle_event(event)
            assert (event.sequence_number, getattr(event, "output_index", len(items))) == (
                number,
                len(items),
            )
            items += [event.item] if event.type == "response.output_item.done" else []
            text += event.delta if event.type == "response.output_text.delta" else ""
        assert (event.type, event.response.output, event.response.output_text) == (
            "response.completed",
            items,
            text,
        )
        return event.response


AGENTS = {
    "chat": OpenAIAgent,
    "converse": ConverseAgent,
    "messages": MessagesAgent,
    "invoke": InvokeAgent,
    "responses": ResponsesAgent,
}
