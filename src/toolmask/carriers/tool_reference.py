"""Loads Claude's deferred tools by naming them in the result of a search."""

from collections.abc import Iterator

from toolmask.carriers.appending import Appending
from toolmask.core.json_data import compact_json
from toolmask.core.messages import Call, Result, ToolLoad, Turn
from toolmask.core.offer import Load
from toolmask.core.situation import Situation


class ToolReference(Appending):
    name, protocols, defers = "tool_reference", ("messages",), True

    def can_load_ahead(self, situation: Situation) -> bool:
        """Loading ahead takes a call of our own, which cannot come before the model's thinking."""
        return super().can_load_ahead(situation) and not situation.must_open_with_thinking

    def turns(self, load: Load) -> Iterator[Turn]:
        results = [*load.results]
        if load.names:
            call_id = results[0].call_id if results else f"toolu_load_{load.place}"
            if not results:  # A reference can only answer a call.
                arguments = compact_json({"names": load.names})
                yield Turn("assistant", (Call(call_id, load.finder, arguments),))
            results[:1] = [Result(call_id, tuple(map(ToolLoad, load.names)))]
        yield Turn("user", tuple(results))
