"""Reads and patches a Converse body."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import dropwhile
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.demands import Demands
from toolmask.core.json_data import Json
from toolmask.core.messages import Call
from toolmask.core.model import CacheDepth
from toolmask.core.profile import ModelProfile
from toolmask.core.shapes import given, json_object, objects, typed
from toolmask.protocols.base import Address, Protocol
from toolmask.protocols.caching import Sections, placed
from toolmask.protocols.calls import CallFormat
from toolmask.protocols.codec import Codec
from toolmask.protocols.conversations import read_conversation
from toolmask.protocols.converse import replies, requests, stream
from toolmask.protocols.converse.weaver import ConverseWeaver
from toolmask.protocols.errors import AWS_ERRORS
from toolmask.protocols.joiner import Joiner, RoundReply, without_calls
from toolmask.protocols.signatures import is_claudes
from toolmask.protocols.thinking import asked_thinking, dropping_stale_blocks
from toolmask.protocols.transcript import Transcript

_POINT = {"cachePoint": {"type": "default"}}


class _ConverseJoiner(Joiner):
    def joined(self, replies: Sequence[RoundReply]) -> Json:
        kept = (
            without_calls(reply["output"]["message"]["content"], _is_call, left_out)
            for reply, left_out in replies
        )
        return _with_content(replies[-1][0], [block for blocks in kept for block in blocks])

    def without_text(self, reply: Json) -> Json:
        blocks = reply["output"]["message"]["content"]
        return _with_content(reply, [block for block in blocks if "text" not in block])


def _with_content(reply: Json, blocks: list[Json]) -> Json:
    return reply | {"output": {"message": reply["output"]["message"] | {"content": blocks}}}


def _is_call(block: Json) -> bool:
    return "toolUse" in block


def _call_in(block: Json) -> Call | None:
    if not (use := block.get("toolUse")):
        return None
    return Call(
        use["toolUseId"], use["name"], json.dumps(use.get("input") or {}, ensure_ascii=False)
    )


def _with_call(block: Json, call: Call) -> Json:
    return {"toolUse": block["toolUse"] | {"name": call.name, "input": json_object(call.arguments)}}


class Converse(Protocol):
    name = family = "converse"
    origin = "claude"
    has_choice_none, always_counts_cache = False, True
    header_prefixes = ("x-amzn-bedrock-",)

    codec = Codec(
        *(requests.decode_tools, requests.encode_tools, requests.decode, requests.encode),
        *(replies.decode, replies.decode_usage, replies.ConverseReader, replies.ConverseWriter),
        stream.ConverseSplicer,
    )
    joiner, errors, weaver = _ConverseJoiner(codec), AWS_ERRORS, ConverseWeaver
    calls = CallFormat(_call_in, _with_call)

    def conversation(self, body: Json) -> Conversation:
        messages = given(body, "messages", list)
        conversation = read_conversation(messages, given(body, "system", list))
        for message, where in objects(messages, "messages"):
            typed(message, "content", list, where)
        return conversation

    def transcript(self, body: Json) -> Transcript:
        return Transcript.of(body.get("system"), body["messages"])

    def tools(self, body: Json) -> list[Any]:
        return given(given(body, "toolConfig", dict), "tools", list, "toolConfig")

    def demands(self, body: Json) -> Demands:
        (mode, chosen), own = requests.choice(body), given(body, requests.MODEL_FIELDS, dict)
        form = given(own, "output_config", dict).get("format")
        blocks = (block for message in body["messages"] for block in message["content"])
        return Demands(
            chosen=(chosen,) if chosen else (),
            forces_call=mode == "any",
            wants_json=bool(given(body, "outputConfig", dict).get("textFormat") or form),
            thinking=asked_thinking(own),
            has_signed_thinking=any(_is_signed(block.get("reasoningContent")) for block in blocks),
            is_screened=bool(body.get("guardrailConfig")),
        )

    def signatures(self, message: Json) -> Iterator[object]:
        for block in message["content"]:
            match block.get("reasoningContent"):
                case {"reasoningText": {"signature": signature}} | {"redactedContent": signature}:
                    yield signature

    def loses_by_translation(self, body: Json, headers: Mapping[str, str]) -> bool:
        blocks = [block for message in body["messages"] for block in message["content"]]
        documents = (block["document"] for block in blocks if "document" in block)
        is_cited = any(each.get("citations") or each.get("context") for each in documents)
        return bool(headers or is_cited or any(map(body.get, requests.BEDROCKS_OWN)))

    def with_choice(self, body: Json, name: str) -> Json:
        choice = {"tool": {"name": name}} if name else {"any": {}}
        return body | {"toolConfig": body["toolConfig"] | {"toolChoice": choice}}

    def with_tools(self, body: Json, tools: list[Any]) -> Json:
        # A cache point needs something before it, and masking may have taken that away.
        if tools and "cachePoint" in tools[0]:
            tools = list(dropwhile(lambda entry: "cachePoint" in entry, tools))
        return body | {"toolConfig": body["toolConfig"] | {"tools": tools}}

    def with_hint(self, body: Json, hint: str) -> Json:
        *earlier, last = body["messages"]
        if last["role"] != "user" or not last["content"]:
            return body
        *blocks, final = last["content"]
        result = final.get("toolResult")
        if isinstance(result, dict) and isinstance(result.get("content"), list):
            # Some models refuse text beside a result.
            blocks.append(
                {"toolResult": result | {"content": [*result["content"], {"text": hint}]}}
            )
        else:
            blocks += [final, {"text": hint}]
        return body | {"messages": [*earlier, last | {"content": blocks}]}

    def with_cache_points(self, body: Json, depth: CacheDepth, profile: ModelProfile) -> Json:
        own = Sections(self.tools(body), body.get("system") or [], body["messages"])
        ours = placed(own, depth, profile, _marked)
        body = body | {"messages": ours.messages} | ({"system": ours.system} if ours.system else {})
        return self.with_tools(body, ours.tools) if ours.tools else body

    def dropping_stale_thinking(self, body: Json) -> Json:
        fields = given(body, requests.MODEL_FIELDS, dict)
        if changed := dropping_stale_blocks(fields, requests.choice(body)[0] == "any"):
            return body | {requests.MODEL_FIELDS: changed}
        messages = objects(body.get("messages"), "messages")
        return body | {"messages": [_without_reasoning(*entry) for entry in messages]}

    def addressed(
        self, body: Json, headers: Mapping[str, str], to: Address
    ) -> tuple[Json, Mapping[str, str]]:
        return body, headers

    def takes_media_in_results(self, profile: ModelProfile) -> bool:
        return profile.media_in_results


def _is_signed(reasoning: object) -> bool:
    match reasoning:
        case {"reasoningText": {"signature": signature}}:
            return is_claudes(signature)
    return isinstance(reasoning, dict) and "redactedContent" in reasoning


def _marked(blocks: list[Json], anywhere: bool) -> list[Json] | None:
    """Adds a point after the last block that can take one. Bedrock refuses one after a document."""
    if not anywhere and any("toolResult" in block for block in blocks):
        return None
    kinds = {"text", "image", "toolResult", "toolSpec"} if anywhere else {"text"}
    end = max((i + 1 for i, block in enumerate(blocks) if kinds & block.keys()), default=0)
    return [*blocks[:end], _POINT, *blocks[end:]] if end else None


def _without_reasoning(message: Json, where: str) -> Json:
    blocks = objects(message.get("content"), f"{where}.content")
    kept = [block for block, _ in blocks if "reasoningContent" not in block]
    return message | {"content": kept or [{"text": "(empty)"}]}


CONVERSE = Converse()
