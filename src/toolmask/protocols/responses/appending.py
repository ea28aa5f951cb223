"""Loads tools with an `additional_tools` item."""

from collections.abc import Sequence

from toolmask.core.json_data import Json
from toolmask.core.layout import Block, Carrier, Round
from toolmask.core.messages import Frame, Turn
from toolmask.protocols.appending import Appended, Appender, Appending, runs, searches
from toolmask.protocols.responses import replies, requests
from toolmask.protocols.responses.namespaces import flattened, grouped, is_member


def _hidden(tools: list[Json], listed: frozenset[str]) -> dict[str, Json]:
    own = (tool for tool in tools if tool.get("type") in ("function", "custom"))
    return {tool["name"]: tool for tool in own if tool["name"] not in listed}


def _shown(tools: list[Json], listed: frozenset[str]) -> list[Json]:
    hidden = _hidden(tools, listed)
    return [tool for tool in tools if tool.get("name") not in hidden]


class ResponsesAppender(Appender):
    carriers = (Carrier.ADDITIONAL_TOOLS,)

    def appended(self, body: Json, added: Appending) -> Appended:
        # An added tool cannot be chosen by name, so a chosen one is listed for this request.
        listed = frozenset(
            (*map(added.sent_name, added.layout.front), *requests.chosen_tools(body))
        )
        tools, past = flattened(body["tools"]), added.layout.past
        hidden = _hidden(tools, listed)
        items: list[Json] = []
        if past and body.get("previous_response_id"):  # A search may have been cut there.
            items += [_result(call, text) for call, text in searches(past[-1].rounds[-1])]
        loaded: set[str] = set()
        answers, begun, last_said = 0, tuple[Block, ...](), list[Json]()
        for asked, answer, rounds in runs(requests.items(body), _is_answer, added.layout):
            items += asked
            said = [*added.held] if answer is None else answer
            parts = self.rejoined(said, rounds, answer is None) if rounds else [(Round(), said)]
            for each, content in parts:
                if new := [hidden[n] for n in map(added.sent_name, each.loaded) if n in hidden]:
                    addition = {"type": "additional_tools", "role": "developer"}
                    items.append(addition | {"tools": grouped(new, body)})
                    loaded |= {tool["name"] for tool in new if not is_member(tool)}
                items += [_marked(item, loaded) for item in content]
                items += [_result(call, text) for call, text in searches(each)]
            if answer is not None:
                answers, last_said = answers + 1, parts[-1][1] if parts else []
            elif answers and not asked:
                begun, _ = self.parted(last_said, (), hides_text=False)
        items.sort(key=lambda item: item.get("type") == "compaction_trigger")  # It must be last.
        shown = [*grouped(_shown(tools, listed), body), requests.encode_tool(added.finder)]
        return Appended(body | {"tools": shown, "input": items}, answers, begun)

    def mended(self, call: Json) -> Json | None:
        """The reasoning before it needs it, and so does a response that the service has stored."""
        return call | {"arguments": "{}"}

    def said(self, reply: Json) -> list[Json]:
        return list(reply["output"])

    def streamed(self, frames: Sequence[Frame]) -> list[Json]:
        return [frame.data["item"] for frame in frames if frame.data.get("type") == replies.DONE]

    def as_replayed(self, blocks: list[Json], keeps_reasoning: bool) -> list[Json]:
        parts = replies.decode(
            {"output": [b for b in blocks if keeps_reasoning or self.kind(b) != "reasoning"]}
        ).parts
        return [*requests.turn_items(Turn("assistant", parts))]

    def unmarked(self, data: Json) -> Json:
        """The call of an added tool has that tool's name as its namespace."""
        if isinstance(data.get("output"), list):
            return data | {"output": [*map(self.unmarked, data["output"])]}
        for holder in ("item", "response"):
            if isinstance(data.get(holder), dict):
                return data | {holder: self.unmarked(data[holder])}
        is_marked = data.get("type") in requests.CALLS and data.get("namespace", "") == data.get(
            "name"
        )
        return (
            {key: value for key, value in data.items() if key != "namespace"} if is_marked else data
        )

    def kind(self, block: Json) -> str:
        kinds = {"message": "text", "reasoning": "reasoning"} | dict.fromkeys(
            requests.CALLS, "call"
        )
        return kinds.get(block.get("type", "message"), "other")

    def text(self, block: Json) -> str:
        content = block.get("content") or ""
        return (
            content
            if isinstance(content, str)
            else "".join(p.get("text") or p.get("refusal") or "" for p in content)
        )

    def text_block(self, text: str) -> Json:
        return {"role": "assistant", "content": text}


def _is_answer(item: Json) -> bool:
    return requests.role_of(item) == "assistant"


def _marked(item: Json, loaded: set[str]) -> Json:
    is_added = (
        item.get("type") in requests.CALLS and item["name"] in loaded and not item.get("namespace")
    )
    return item | {"namespace": item["name"]} if is_added else item


def _result(call: Json, text: str) -> Json:
    return {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": text}
