"""Weaves a carrier's searches and loads into the history that a client has sent."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

from toolmask.core.json_data import Json
from toolmask.core.layout import Block, Round
from toolmask.core.messages import (
    Call,
    Definition,
    Frame,
    Request,
    Result,
    Said,
    Text,
    Turn,
    assembled,
    definitions,
)
from toolmask.core.offer import Load, Offer
from toolmask.core.profile import ModelProfile
from toolmask.core.tool import Names, ToolSet
from toolmask.protocols.aliases import qualified
from toolmask.protocols.base import Protocol
from toolmask.protocols.joiner import SEPARATOR
from toolmask.protocols.outlines import Outliner
from toolmask.protocols.tool_lists import relisted
from toolmask.protocols.tools import quick_name


class Weaver(Outliner):
    """Serves one model call. Its defaults suit a history of messages that hold blocks."""

    def __init__(
        self, protocol: Protocol, offer: Offer, tools: ToolSet, sent_name: Callable[[str], str]
    ) -> None:
        """`sent_name` gives the name that a tool has after translation."""
        assert offer.additions and offer.finder
        self.protocol, self.additions, self.finder = protocol, offer.additions, offer.finder
        self.dispatcher = offer.additions.layout.dispatcher
        self.listed = [*map(sent_name, offer.listed or ())]
        self._tools, self._sent_name = tools, sent_name
        self.answers = 0
        """How many answers the client's history has, in the upstream's form."""
        self.begun: tuple[Block, ...] = ()
        """The outline of the last round of an answer that the model is to go on with."""

    def woven(self, body: Json, held: Sequence[Json]) -> Json:
        """`held` are the blocks of this request's earlier rounds that the client will have."""
        self.body, entries, last_said = body, list[Json](), list[Json]()
        results = self._results(self.unanswered())
        for asked, answer, rounds in self._runs():
            own = self.encoded(Turn("user", results)) if results else []
            entries += self.with_results(own, asked) if own else asked
            own_end, results = len(entries), ()
            answer = self._dispatched(answer, rounds) if answer and self.dispatcher else answer
            said = [*held] if answer is None else [b for e in answer for b in self.blocks(e)]
            is_parted = any(each.blocks for each in rounds)
            if is_parted and not entries and said and said[0].get("type") == "compaction":
                # The summary of earlier turns must stay first, and is no part of this answer.
                entries, said = self.answer(said[:1]), said[1:]
            parts = self.rejoined(said, rounds, answer is None) if is_parted else []
            # An empty answer is left out, and nothing may be loaded for it.
            is_kept = not is_parted and (answer is None or said)
            for number, (each, content) in enumerate(parts or [(r, []) for r in rounds if is_kept]):
                names = tuple(map(self._sent_name, self._tools.known(each.loaded)))
                load = Load(names, results, self.finder.name, f"{len(entries)}_{number}")
                turns = [turn for turn in self.additions.turns(load) if turn.parts]
                entries += [entry for turn in turns for entry in self.encoded(turn)]
                entries = self._noted(entries, names, each.only) if self.dispatcher else entries
                if each.reminds and any(turn.role == "user" for turn in turns):
                    entries += self.reminders(asked)
                entries += self.answer(content) if content else []
                results = self._results(each)
            entries += answer if answer and is_kept else []
            if answer is not None:
                self.answers, last_said = self.answers + 1, parts[-1][1] if parts else said
            elif self.answers and not asked:
                self.begun, _ = self.parted(last_said, (), hides_text=False)
        return self.finished(entries, asked if len(entries) > own_end else None)

    def _runs(self) -> Iterator[tuple[list[Json], list[Json] | None, list[Round]]]:
        """Yields what led to each answer, the answer, and its rounds. The last is yet to come."""
        by_turn: dict[int | None, list[Round]] = defaultdict(list)
        for insertion in self.additions.layout.past:
            by_turn[insertion.turn] += insertion.rounds
        asked, turn = list[Json](), 0
        for is_answer, run in groupby(self.entries(self.body), self.is_answer):
            if is_answer:
                yield asked, [*run], by_turn[turn]
                asked, turn = [], turn + 1
            else:
                asked = [*run]
        yield asked, None, [*by_turn[turn], *self.additions.layout.rounds]

    @cached_property
    def _definitions(self) -> dict[str | None, Json]:
        """Gives the client's tools as the upstream would have got them, by their names there."""
        return {quick_name(tool): tool for tool in self.protocol.tools(self.body)}

    def definition(self, name: str) -> Definition | None:
        if name not in self._unlisted and name not in self.listed:
            return None
        alone = self.protocol.with_tools(self.body, [self._definitions[name]])
        return replace(definitions(self.protocol.codec.decode_tools(alone))[0], name=name)

    @cached_property
    def _unlisted(self) -> set[str]:
        return set(map(self._sent_name, self._tools.names)).difference(self.listed)

    def is_listed(self, name: str) -> bool:
        return name not in self._unlisted

    def _dispatched(self, answer: list[Json], rounds: Sequence[Round]) -> list[Json]:
        """Gives an answer with its calls as the model made them."""
        dispatcher, written = self.dispatcher, [w for each in rounds for w in each.written]
        assert dispatcher

        def replayed(call: Call) -> Call:
            named = replace(call, name=qualified(call.namespace, call.name), namespace="")
            made = dispatcher.replayed(named, self.is_listed(named.name), written)
            return call if made is named else made

        return list(self.protocol.calls.changed(answer, replayed))

    def _noted(self, entries: list[Json], loaded: Names, only: Names) -> list[Json]:
        """Adds the definitions to the last message or result.

        A message of their own would end the model's turn, and with it, on many, its reasoning.
        """
        assert self.dispatcher
        tools = [*filter(None, map(self.definition, loaded))]
        if not (note := self.dispatcher.note(tools, tuple(map(self._sent_name, only)))):
            return entries
        for place in reversed(range(len(entries))):
            if self.is_answer(entries[place]):
                break
            if noted := self.with_note(entries[place], note):
                return [*entries[:place], noted, *entries[place + 1 :]]
        return [*entries, *self.encoded(Turn("user", (Text(note),)))]

    def with_note(self, entry: Json, note: str) -> Json | None:
        """Gives an entry with more text at its end, if it is a user's or a result."""
        is_heard = entry["role"] in ("user", "tool")
        return entry | {"content": self.continued(entry.get("content"), note)} if is_heard else None

    def continued(self, content: Any, note: str) -> Any:
        """The last text takes the note, so that the client's cache point on it covers that too."""
        if not isinstance(content, list):
            return f"{content}{SEPARATOR}{note}" if content else note
        *earlier, last = content or [{}]
        if isinstance(last.get("text"), str):
            return [*earlier, last | {"text": self.continued(last["text"], note)}]
        return [*content, self.text_block(note)]

    def _results(self, each: Round) -> tuple[Result, ...]:
        searches = ((b.hidden, b.result) for b in each.blocks if b.hidden and b.result)
        return tuple(Result(self.call_id(call), (Text(text),)) for call, text in searches)

    def finished(self, entries: list[Json], last_asked: list[Json] | None) -> Json:
        """Gives the whole body. `last_asked` is the client's end, if ours comes after it."""
        body, offered = self.body | {self.protocol.history_field: entries}, self._tools.names
        offered_names = set(map(self._sent_name, offered))
        ours = [self.finder, *([self.dispatcher.definition()] if self.dispatcher else [])]
        return relisted(self.protocol, body, offered_names, self.listed, ours)

    def entries(self, body: Json) -> list[Json]:
        return list(body[self.protocol.history_field])

    def is_answer(self, entry: Json) -> bool:
        return bool(entry["role"] == "assistant")

    def blocks(self, entry: Json) -> list[Json]:
        content = entry.get("content") or []
        return [self.text_block(content)] if isinstance(content, str) else content

    def answer(self, blocks: list[Json]) -> list[Json]:
        return [{"role": "assistant", "content": blocks}]

    def call_id(self, block: Json) -> str:
        return str(block["id"])

    def encoded(self, turn: Turn) -> list[Json]:
        return self.entries(self.protocol.codec.encode_request(Request((turn,)), ModelProfile()))

    def with_results(self, results: list[Json], asked: list[Json]) -> list[Json]:
        """Adds the results of a search that stood beside the client's own calls."""
        if not asked or asked[0]["role"] != "user":
            return [*results, *asked]
        return [asked[0] | {"content": results[0]["content"] + self.blocks(asked[0])}, *asked[1:]]

    def unanswered(self) -> Round:
        """Gives the round whose searches still want results, if the service keeps the history."""
        return Round()

    def reminders(self, asked: list[Json]) -> Iterable[Json]:
        """Gives the messages that last for one turn, which a result of ours would end."""
        return ()

    def said(self, reply: Json) -> list[Json]:
        """Gives the blocks of the upstream's whole reply, as it is to get them back."""
        return self._blocks_of(self.protocol.codec.decode_reply(reply).parts)

    def streamed(self, frames: Sequence[Frame]) -> list[Json]:
        reply = assembled(self.protocol.codec.reader().read(frames))
        return self._blocks_of(reply.parts if reply else ())

    def _blocks_of(self, parts: tuple[Said, ...]) -> list[Json]:
        return [b for entry in self.encoded(Turn("assistant", parts)) for b in self.blocks(entry)]

    def as_replayed(self, blocks: list[Json], keeps_reasoning: bool) -> list[Json]:
        """Gives the blocks as they will come back from a client of another protocol."""
        return blocks

    def unmarked(self, data: Json) -> Json:
        """Takes out of a reply or an event whatever shows that its tool was added."""
        return data
