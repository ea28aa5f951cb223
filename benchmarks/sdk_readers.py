"""Asks a server one question with each protocol's own SDK, and gives the text and the calls."""

import json
from collections import defaultdict
from functools import cache
from typing import Any

import anthropic
import boto3
import openai
from botocore.config import Config

Read = tuple[str, list[tuple[str, Any]]]
_ASKED: Any = [{"role": "user", "content": "Hello"}]


def read_with_sdk(protocol: str, url: str, streams: bool) -> Read | Exception:
    reader = {"chat": _chat, "converse": _converse, "messages": _messages, "responses": _responses}
    try:
        return reader[protocol](_client(protocol, url), streams)
    except Exception as error:
        return error


@cache
def _client(protocol: str, url: str) -> Any:
    if protocol == "converse":
        return boto3.client(
            "bedrock-runtime", endpoint_url=url, config=Config(retries={"total_max_attempts": 1})
        )
    if protocol == "messages":
        return anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


def _parsed(arguments: Any) -> Any:
    return json.loads(arguments or "{}") if isinstance(arguments, str | None) else arguments


def _chat(client: Any, streams: bool) -> Read:
    answer = client.chat.completions.create(model="m", messages=_ASKED, stream=streams)
    said = (
        [c.delta for chunk in answer for c in chunk.choices[:1]]
        if streams
        else [answer.choices[0].message]
    )
    text, calls = "", defaultdict[int, list[Any]](lambda: ["", ""])
    for part in said:
        listed = (
            part.content
            if isinstance(part.content, list)
            else [{"text": part.content or part.refusal}]
        )
        text += "".join(each.get("text") or "" for each in listed)
        for number, call in enumerate(part.tool_calls or []):
            known = calls[call.index if streams else number]
            known[:] = known[0] or call.function.name, known[1] + (call.function.arguments or "")
    return text, [(name, _parsed(arguments)) for name, arguments in calls.values()]


def _converse(client: Any, streams: bool) -> Read:
    asked = {"modelId": "m", "messages": [{"role": "user", "content": [{"text": "Hello"}]}]}
    if not streams:
        blocks = client.converse(**asked)["output"]["message"]["content"]
        cited = [
            part for b in blocks for part in b.get("citationsContent", {"content": [b]})["content"]
        ]
        uses = [
            b["toolUse"]
            for b in blocks
            if "toolUse" in b and b["toolUse"].get("type") != "server_tool_use"
        ]
        return "".join(b.get("text", "") for b in cited), [
            (use["name"], use["input"]) for use in uses
        ]
    text, calls = "", {}
    for event in client.converse_stream(**asked)["stream"]:
        (fields,) = event.values()
        index, delta = fields.get("contentBlockIndex"), fields.get("delta", {})
        if (use := fields.get("start", {}).get("toolUse")) and use.get("type") != "server_tool_use":
            calls[index] = [use["name"], ""]
        elif index in calls:
            calls[index][1] += delta.get("toolUse", {}).get("input", "")
        text += delta.get("text", "")
    return text, [(name, _parsed(arguments)) for name, arguments in calls.values()]


def _messages(client: Any, streams: bool) -> Read:
    asked = {"model": "m", "max_tokens": 2000, "messages": _ASKED}
    if streams:
        with client.beta.messages.stream(**asked) as stream:
            blocks = stream.get_final_message().content
    else:
        blocks = client.messages.create(**asked).content
    uses = [(block.name, block.input) for block in blocks if block.type == "tool_use"]
    return "".join(block.text for block in blocks if block.type == "text"), uses


def _responses(client: Any, streams: bool) -> Read:
    if streams:
        with client.responses.stream(model="m", input="Hello") as stream:
            *_, last = stream
        items = last.response.output
    else:
        items = client.responses.create(model="m", input="Hello").output
    parts = (part for item in items if item.type == "message" for part in item.content)
    calls = [(item.name, _parsed(item.arguments)) for item in items if item.type == "function_call"]
    return "".join(
        part.refusal if part.type == "refusal" else part.text or "" for part in parts
    ), calls
