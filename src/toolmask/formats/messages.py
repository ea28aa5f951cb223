"""Reads OpenAI or Converse messages into a Conversation."""

from collections.abc import Iterator
from typing import Any

from toolmask.core.conversation import Conversation, Message
from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json
from toolmask.formats.shapes import expect, objects, quoted

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


def read_conversation(messages: Any, system: Any = None) -> Conversation:
    """`system` is Converse's separate list of instructions."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}] if messages.strip() else []
    elif isinstance(messages, tuple):
        messages = list(messages)
    read = [part for item in objects(messages, "messages") for part in _read_message(*item)]
    if not read:
        raise InputError("no messages: give at least one")
    instructions = _text(_blocks(system, "system"))
    return Conversation((Message("system", instructions), *read) if instructions else (*read,))


def _read_message(message: Json, where: str) -> Iterator[Message]:
    role = expect(message.get("role"), str, f"{where}.role")
    if role not in _ROLES:
        raise InputError(f"{where} has the unknown role {quoted(role)}; use {', '.join(_ROLES)}")
    blocks = _blocks(message.get("content"), f"{where}.content")
    text = _text(blocks)
    if role == "assistant":
        yield Message("assistant", text, tuple(_calls(message, blocks, where)))
    elif role == "user":
        # Converse sends results as the user, but they do not start a new turn.
        results = [(block, place) for block, place in blocks if "toolResult" in block]
        for block, place in results:
            result = expect(block["toolResult"], dict, f"{place}.toolResult")
            yield Message("tool", _text(_blocks(result.get("content"), f"{place}.toolResult")))
        if text or not results:
            yield Message("user", text)
    else:
        yield Message("tool" if role in ("tool", "function") else "system", text)


def _blocks(content: object, where: str) -> list[tuple[Json, str]]:
    return [({"text": content}, where)] if isinstance(content, str) else [*objects(content, where)]


def _text(blocks: list[tuple[Json, str]]) -> str:
    texts = []
    for block, where in blocks:
        if "text" in block:
            texts.append(expect(block["text"], str, f"{where}.text"))
        elif "json" in block:
            texts.append(compact_json(block["json"]))
        elif isinstance(guarded := block.get("guardContent"), dict) and "text" in guarded:
            place = f"{where}.guardContent.text"
            texts.append(_text([(expect(guarded["text"], dict, place), place)]))
    return "\n".join(texts).strip()


def _calls(message: Json, blocks: list[tuple[Json, str]], where: str) -> Iterator[str]:
    calls = [(block["toolUse"], f"{at}.toolUse") for block, at in blocks if "toolUse" in block]
    for call, place in objects(message.get("tool_calls"), f"{where}.tool_calls"):
        kind = "custom" if "custom" in call else "function"
        calls.append((call.get(kind), f"{place}.{kind}"))
    if message.get("function_call"):
        calls.append((message["function_call"], f"{where}.function_call"))
    for fields, place in calls:
        yield expect(expect(fields, dict, place).get("name"), str, f"{place}.name")
