"""What the carriers share: taking a search out of an answer, and putting it back."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct, field

from toolmask.core.json_data import Json
from toolmask.core.layout import Block, Carrier, Layout, Round
from toolmask.core.messages import Definition, Frame

SEPARATOR = "\n\n"
"""Between the texts of two rounds, for a client that has only one text to an answer."""


class Appending(Struct, frozen=True):
    """What one model call adds to the client's request."""

    layout: Layout
    finder: Definition
    held: Sequence[Json] = ()
    """The blocks of this request's earlier rounds that the client will have."""
    sent_name: Callable[[str], str] = field(default=str)
    """A translation may give a tool another name."""


class Appender(ABC):
    """Works on bodies and blocks in the upstream's own form."""

    carriers: tuple[Carrier, ...]

    @abstractmethod
    def appended(self, body: Json, added: Appending) -> tuple[Json, int]:
        """And the number of answers that the body held."""

    @abstractmethod
    def said(self, reply: Json) -> list[Json]: ...

    @abstractmethod
    def streamed(self, frames: Sequence[Frame]) -> list[Json]: ...

    def as_replayed(self, blocks: list[Json], keeps_reasoning: bool) -> list[Json]:
        """As they will come back from a client of another protocol."""
        return blocks

    def unmarked(self, data: Json) -> Json:
        """A reply or an event, without what shows that its tool was added."""
        return data

    @abstractmethod
    def kind(self, block: Json) -> str:
        """`reasoning`, `text`, `call` or `other`."""

    @abstractmethod
    def text(self, block: Json) -> str: ...

    @abstractmethod
    def text_block(self, text: str) -> Json: ...

    def parted(
        self, said: Iterable[Json], results: Iterable[str], hides_text: bool
    ) -> tuple[tuple[Block, ...], list[Json]]:
        """An answer's outline, and the blocks that the client gets.

        `results` has one for each call, which is empty unless the call is hidden.
        """
        outline, held, told = [], [], iter(results)
        for block in said:
            kind = self.kind(block)
            if kind == "text" and not self.text(block).strip():  # It could not be sent back.
                continue
            if kind == "call" and (result := next(told, "")):
                outline.append(Block(kind, hidden=block, result=result))
            elif kind == "text" and hides_text:
                outline.append(Block(kind, hidden=block))
            else:
                outline.append(Block(kind, len(self.text(block)) if kind == "text" else 0))
                held.append(block)
        return tuple(outline), held

    def rejoined(self, blocks: list[Json], rounds: Sequence[Round]) -> list[list[Json]]:
        """What the model said in each round. Whatever no outline asks for is the last one's."""
        rest, answers = list(blocks), []
        for each in rounds:
            answers.append([*filter(None, (b.hidden or self._taken(rest, b) for b in each.blocks))])
        answers[-1] += [b for b in rest if self.kind(b) != "text" or self.text(b).strip()]
        return answers

    def _taken(self, rest: list[Json], wanted: Block) -> Json | None:
        """None if the client has not kept it."""
        place = next((i for i, block in enumerate(rest) if self.kind(block) == wanted.kind), None)
        if (
            place is None
            or wanted.kind != "text"
            or len(text := self.text(rest[place])) <= wanted.length
        ):
            return None if place is None else rest.pop(place)
        rest[place] = self.text_block(text[wanted.length :].removeprefix(SEPARATOR))
        return self.text_block(text[: wanted.length])


def runs(
    entries: Iterable[Json], is_answer: Callable[[Json], bool], layout: Layout
) -> Iterator[tuple[list[Json], list[Json] | None, list[Round]]]:
    """Each answer, after what led to it and with its rounds. The last, None, is yet to come."""
    by_turn: dict[int | None, list[Round]] = defaultdict(list)
    for insertion in layout.past:
        by_turn[insertion.turn] += insertion.rounds
    asked: list[Json] = []
    turn = 0
    for is_said, run in groupby(entries, is_answer):
        if is_said:
            yield asked, [*run], by_turn[turn]
            asked, turn = [], turn + 1
        else:
            asked = [*run]
    yield asked, None, [*by_turn[turn], *layout.rounds]


def searches(each: Round) -> list[tuple[Json, str]]:
    """Its hidden calls, each with its result."""
    return [(block.hidden, block.result) for block in each.blocks if block.hidden and block.result]
