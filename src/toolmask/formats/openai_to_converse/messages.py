"""OpenAI messages as Converse's system prompt and strictly alternating turns."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json, compact_json
from toolmask.core.shapes import expect, objects, optional, parse_json
from toolmask.formats.call_ids import split_reasoning
from toolmask.formats.openai_to_converse.aliases import alias, with_key_aliases
from toolmask.formats.openai_to_converse.content import content_blocks

# Converse refuses blank text, and a conversation that does not start and end with the user.
_EMPTY = {"text": "(empty)"}
_GO_ON = {"text": "(continue)"}


class _Ids:
    """Some clients number their calls anew in each turn, but Claude wants each id once."""

    def __init__(self) -> None:
        self._calls, self._results = Counter[str](), Counter[str]()

    def of_call(self, call_id: str) -> str:
        return self._next(call_id, self._calls)

    def of_result(self, call_id: str) -> str:
        return self._next(call_id, self._results)

    def _next(self, call_id: str, seen: Counter[str]) -> str:
        seen[call_id] += 1
        return alias(call_id if seen[call_id] == 1 else f"{call_id} {seen[call_id]}")


def converse_messages(
    messages: object, *, with_tools: bool, with_reasoning: bool, results_alone: bool
) -> tuple[list[Json], list[Json]]:
    """Without tools, calls and results become text: Converse refuses their blocks then."""
    system: list[Json] = []
    turns: list[Json] = []
    ids = _Ids()
    for message, where in objects(messages, "messages"):
        role, content = message["role"], message.get("content") or message.get("refusal")
        blocks = list(content_blocks(content, f"{where}.content"))
        if role == "function" or message.get("function_call"):
            raise InputError(f"{where}: function_call is not supported on Bedrock; use tool_calls")
        if role in ("system", "developer"):
            system += blocks
            continue
        if role == "tool":
            blocks = _result(message, blocks or [_EMPTY], where, ids, with_tools)
        elif role == "assistant":
            blocks = _with_calls(message, blocks, where, ids, with_tools, with_reasoning)
        elif speaker := optional(message.get("name"), str, f"{where}.name"):
            blocks.insert(0, {"text": f"{speaker}:"})
        if blocks or role == "user":
            _append(turns, "assistant" if role == "assistant" else "user", blocks or [_EMPTY])
    if not turns or turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": [_GO_ON]})
    if turns[-1]["role"] != "user":
        turns.append({"role": "user", "content": [_GO_ON]})
    for turn in turns:
        turn["content"].sort(key=lambda block: "toolResult" not in block)
        kinds = {kind for block in turn["content"] for kind in block}
        if "document" in kinds and "text" not in kinds:  # Converse wants text beside a document.
            turn["content"].append(_GO_ON)
    return system, [part for turn in turns for part in _apart(turn)] if results_alone else turns


def _append(turns: list[Json], role: str, blocks: list[Json]) -> None:
    if turns and turns[-1]["role"] == role:
        turns[-1]["content"] += blocks
    else:
        turns.append({"role": role, "content": blocks})


def _apart(turn: Json) -> Iterator[Json]:
    blocks = turn["content"]
    if 0 < (results := sum("toolResult" in block for block in blocks)) < len(blocks):
        yield {"role": "user", "content": blocks[:results]}
        yield {"role": "assistant", "content": [_GO_ON]}
        yield {"role": "user", "content": blocks[results:]}
    else:
        yield turn


def _with_calls(
    message: Json, said: list[Json], where: str, ids: _Ids, with_tools: bool, with_reasoning: bool
) -> list[Json]:
    """In the order in which the model wrote them: reasoning, text, then the calls."""
    blocks: list[Json] = []
    for call, place in objects(message.get("tool_calls"), f"{where}.tool_calls"):
        call_id, reasoning = split_reasoning(expect(call.get("id"), str, f"{place}.id"))
        function = expect(call.get("function"), dict, f"{place}.function")
        name, text = function["name"], function.get("arguments")
        arguments = _arguments(optional(text, str, f"{place}.function.arguments"))
        if with_tools:
            values = _without_blank_keys(with_key_aliases(arguments))
            made: Json = {
                "toolUse": {"toolUseId": ids.of_call(call_id), "name": alias(name), "input": values}
            }
        else:
            made = {"text": f"[Called {name} with {compact_json(arguments)} as {call_id}]"}
        if with_tools and with_reasoning:
            blocks += [{"reasoningContent": block} for block in reasoning]
        blocks, said = [*blocks, *said, made], []
    return blocks + said


def _arguments(text: str) -> Json:
    """Agents replay a model's malformed arguments with an error result, so these must pass."""
    try:
        value = parse_json(text.strip() or "{}", "arguments")
    except InputError:
        value = None
    return value if isinstance(value, dict) else {"arguments": text}


def _without_blank_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key if key.strip() else "_": _without_blank_keys(v) for key, v in value.items()}
    return [_without_blank_keys(item) for item in value] if isinstance(value, list) else value


def _result(
    message: Json, blocks: list[Json], where: str, ids: _Ids, with_tools: bool
) -> list[Json]:
    call_id, _ = split_reasoning(expect(message.get("tool_call_id"), str, f"{where}.tool_call_id"))
    if not with_tools:
        return [{"text": f"[Result of {call_id}]"}, *blocks]
    return [{"toolResult": {"toolUseId": ids.of_result(call_id), "content": blocks}}]
