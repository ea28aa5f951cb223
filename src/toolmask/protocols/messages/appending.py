"""Loads Claude's deferred tools, with `tool_addition` or with `tool_reference`."""

import json
import zlib
from collections.abc import Iterator, Sequence

from toolmask.core.json_data import Json, compact_json, filled
from toolmask.core.layout import Block, Carrier
from toolmask.core.messages import Frame
from toolmask.core.shapes import strings
from toolmask.protocols.appending import Appended, Appender, Appending, runs, searches
from toolmask.protocols.caching import MOST_POINTS, points
from toolmask.protocols.messages.points import (
    THINKING,
    blocks_of,
    is_reminder,
    last_markable,
    marked,
    with_block_point,
    without,
)
from toolmask.protocols.messages.replies import assembled_message
from toolmask.protocols.messages.requests import blocks
from toolmask.protocols.messages.stream import KINDS

_ADDITION_BETA = "mid-conversation-tool-changes-2026-07-01"


class MessagesAppender(Appender):
    carriers = Carrier.TOOL_ADDITION, Carrier.TOOL_REFERENCE

    def __init__(self, *betas: str) -> None:
        """`betas` are those that the service wants for a deferred tool."""
        self._betas = betas

    def appended(self, body: Json, added: Appending) -> Appended:
        body, offered = with_block_point(body), _names(body["tools"])
        messages: list[Json] = []
        unanswered: list[tuple[Json, str]] = []
        answers, begun, last_said = 0, tuple[Block, ...](), list[Json]()
        for asked, answer, rounds in runs(body["messages"], _is_answer, added.layout):
            messages += _with_results(asked, unanswered)
            own_end, unanswered = len(messages), []
            said = [*added.held] if answer is None else [b for m in answer for b in blocks_of(m)]
            is_parted = any(each.blocks for each in rounds)
            if is_parted and not messages and said and said[0].get("type") == "compaction":
                # The summary of earlier turns must stay first, and is no part of this answer.
                messages, said = [{"role": "assistant", "content": said[:1]}], said[1:]
            parts = self.rejoined(said, rounds, answer is None) if is_parted else []
            # An empty answer is left out, and nothing may be loaded for it.
            is_kept = not is_parted and (answer is None or said)
            for number, (each, content) in enumerate(parts or [(r, []) for r in rounds if is_kept]):
                names = [name for name in map(added.sent_name, each.loaded) if name in offered]
                ours = [*_loading(names, unanswered, added, f"toolu_load_{len(messages)}_{number}")]
                # Our results would end the turn for which these were given.
                is_ended = each.reminds and any(message["role"] == "user" for message in ours)
                messages += [*ours, *filter(is_reminder, asked if is_ended else ())]
                messages += [{"role": "assistant", "content": content}] if content else []
                unanswered = searches(each)
            messages += answer if answer and is_kept else []
            if answer is not None:
                answers, last_said = answers + 1, parts[-1][1] if parts else said
            elif answers and not asked:
                begun, _ = self.parted(last_said, (), hides_text=False)
        own_point = points(asked or body["messages"])[-1:]
        body = self._with_finder(body | {"messages": messages}, added)
        is_extended = own_point and len(messages) > own_end
        return Appended(
            _cached_to_end(body, own_point[0].ttl) if is_extended else body, answers, begun
        )

    def _with_finder(self, body: Json, added: Appending) -> Json:
        """With the hidden tools deferred, and the betas that this needs."""
        is_adding = added.layout.carrier is Carrier.TOOL_ADDITION
        own = strings(body.get("anthropic_beta"), "anthropic_beta")
        betas = [*dict.fromkeys((*own, *self._betas, *[_ADDITION_BETA] * is_adding))]
        front = frozenset(map(added.sent_name, added.layout.front))
        tools = _deferred(body["tools"], front, compact_json(blocks([added.finder])[0]))
        return body | {"tools": tools} | filled(anthropic_beta=betas)

    def said(self, reply: Json) -> list[Json]:
        return list(reply["content"])

    def streamed(self, frames: Sequence[Frame]) -> list[Json]:
        return self.said(assembled_message(frame.data for frame in frames))

    def kind(self, block: Json) -> str:
        return "text" if block.get("type") == "text" else KINDS.get(block.get("type"), "other")

    def text(self, block: Json) -> str:
        return str(block.get("text"))

    def text_block(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def mark(self, block: Json) -> str:
        signature = block.get("type") in THINKING and (block.get("signature") or block.get("data"))
        return f"{zlib.crc32(compact_json(signature).encode()):x}" if signature else ""


def _is_answer(message: Json) -> bool:
    return bool(message["role"] == "assistant")


def _names(tools: list[Json]) -> frozenset[object]:
    return frozenset(tool.get("name") for tool in tools)


def _deferred(tools: list[Json], front: frozenset[str], written_finder: str) -> list[Json]:
    """A deferred tool can have no cache point, so the client's last one goes on the finder."""
    finder, shown, hidden = json.loads(written_finder), [], []
    for tool in tools:
        if tool.get("cache_control"):
            finder["cache_control"], tool = tool["cache_control"], without(tool, "cache_control")
        if tool.get("name") in front or tool.get("type") not in (None, "custom"):
            shown.append(tool)
        else:
            hidden.append(tool | {"defer_loading": True})
    return [*shown, finder, *hidden]


def _results(calls: list[tuple[Json, str]]) -> list[Json]:
    return [
        {"type": "tool_result", "tool_use_id": call["id"], "content": text} for call, text in calls
    ]


def _with_results(asked: list[Json], calls: list[tuple[Json, str]]) -> list[Json]:
    """Those of a search that stood beside the client's own calls."""
    if not calls:
        return asked
    if not asked or asked[0]["role"] != "user":
        return [{"role": "user", "content": _results(calls)}, *asked]
    return [asked[0] | {"content": [*_results(calls), *blocks_of(asked[0])]}, *asked[1:]]


def _loading(
    names: list[str], calls: list[tuple[Json, str]], added: Appending, spare_id: str
) -> Iterator[Json]:
    """The results of the last round's searches, and the tools for the next round."""
    is_adding = added.layout.carrier is Carrier.TOOL_ADDITION
    if names and not is_adding and not calls:  # A reference can only answer a call.
        call = {
            "type": "tool_use",
            "id": spare_id,
            "name": added.finder.name,
            "input": {"names": names},
        }
        calls = [(call, "")]
        yield {"role": "assistant", "content": [call]}
    results = _results(calls)
    if names and not is_adding:
        results[0]["content"] = [{"type": "tool_reference", "tool_name": name} for name in names]
    if results:
        yield {"role": "user", "content": results}
    if names and is_adding:
        tools = ({"type": "tool_reference", "name": name} for name in names)
        yield {
            "role": "system",
            "content": [{"type": "tool_addition", "tool": tool} for tool in tools],
        }


def _cached_to_end(body: Json, ttl: str) -> Json:
    """With a cache point on our last block, in place of the least useful one if there are four.

    The point at the client's own end stays: the cache is searched only 20 blocks back from each.
    """
    end = last_markable(body["messages"])
    *earlier, last = body["messages"][: end + 1]
    point = {"type": "ephemeral"} | ({"ttl": ttl} if ttl else {})
    if len([*points(body)]) >= MOST_POINTS:
        if len([*points(earlier)]) > 1:
            earlier = _without_first_point(earlier)
        else:
            section = "tools" if any(points(body["tools"])) else "system"
            body = body | {section: _without_first_point(body[section])}
    last = last | {"content": marked(last["content"], point) or last["content"]}
    return body | {"messages": [*earlier, last, *body["messages"][end + 1 :]]}


def _without_first_point(entries: list[Json]) -> list[Json]:
    place = next(i for i, entry in enumerate(entries) if any(points(entry)))
    if (entry := entries[place]).get("cache_control"):
        entry = without(entry, "cache_control")
    else:
        entry = entry | {"content": _without_first_point(entry["content"])}
    return [*entries[:place], entry, *entries[place + 1 :]]
