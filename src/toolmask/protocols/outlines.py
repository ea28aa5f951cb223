"""Takes a search out of an answer, and puts it back when the client returns the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from toolmask.core.json_data import Json
from toolmask.core.layout import Block, Round
from toolmask.protocols.joiner import SEPARATOR

Kind = Literal["reasoning", "text", "call", "other"]


class Outliner(ABC):
    """Works on the blocks of an answer, in the upstream's own form."""

    @abstractmethod
    def kind(self, block: Json) -> Kind: ...

    def text(self, block: Json) -> str:
        return str(block.get("text"))

    def text_block(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def mark(self, block: Json) -> str:
        """Gives what tells one piece of reasoning from another, if the service binds it."""
        return ""

    def mended(self, call: Json) -> Json | None:
        """Mends a cut call so that it can go back, or gives None if it is best left out."""
        return None

    def parted(
        self, said: Iterable[Json], results: Iterable[str], hides_text: bool, is_cut: bool = False
    ) -> tuple[tuple[Block, ...], list[Json]]:
        """Gives an answer's outline, and the blocks that the client gets.

        `results` has one for each call, which is empty unless the call is hidden.
        """
        outline, held, told = [], [], iter(results)
        for block in self._without_blanks(said):
            if (kind := self.kind(block)) == "call" and (result := next(told, "")):
                hidden = self.mended(block) if is_cut else block
                outline += [Block(kind, hidden=hidden, result=result)] if hidden else []
            elif kind == "text" and hides_text:
                outline.append(Block(kind, hidden=block))
            elif kind == "text":
                outline.append(Block(kind, len(self.text(block)), original=block))
                held.append(block)
            else:
                outline.append(Block(kind, mark=self.mark(block)))
                held.append(block)
        return tuple(outline), held

    def rejoined(
        self, blocks: Iterable[Json], rounds: Sequence[Round], is_open: bool
    ) -> list[tuple[Round, list[Json]]]:
        """Pairs each round with what the model said in it. The last gets whatever is left.

        Unless the answer `is_open` for more, it ends where the client's copy does.
        """
        rest, is_rewritten = self._without_blanks(blocks), False
        joined: list[tuple[Round, list[Json]]] = []
        for number, each in enumerate(rounds, 1):
            taken = [
                (block, None if block.hidden else self._taken(rest, block)) for block in each.blocks
            ]
            if not (rest or is_open) and number < len(rounds):
                own = [block for _, block in taken if block]
                return [*joined, (replace(each, blocks=()), own)] if own else joined
            whole = (block.hidden or block.original or own for block, own in taken)
            joined.append((each, [*filter(None, whole)]))
            is_rewritten |= any(block.original and not own for block, own in taken)
        if is_rewritten:  # The client's new words must not come before the last round's reasoning.
            thoughts = [block for block in rest if self.kind(block) == "reasoning"][:1]
            rest = [*thoughts, *(block for block in rest if block not in thoughts)]
        joined[-1][1].extend(rest)
        return joined

    def _without_blanks(self, blocks: Iterable[Json]) -> list[Json]:
        """Blank text could not be sent back."""
        return [b for b in blocks if self.kind(b) != "text" or self.text(b).strip()]

    def _taken(self, rest: list[Json], wanted: Block) -> Json | None:
        """Takes the client's copy of a block out of `rest`. None if the client has not kept it."""
        alike = (i for i, block in enumerate(rest) if self.kind(block) == wanted.kind)
        place = next((i for i in alike if wanted.mark in ("", self.mark(rest[i]))), None)
        if place is None or wanted.kind != "text":
            return None if place is None else rest.pop(place)
        text = self.text(rest[place])
        end = _end_of(self.text(wanted.original), text) if wanted.original else wanted.length
        if end is None or not text[end:].strip():
            return None if end is None else rest.pop(place)
        rest[place] = self.text_block(text[end:].removeprefix(SEPARATOR))
        return self.text_block(text[:end])


def _end_of(original: str, copy: str) -> int | None:
    """Finds where the original ends in a copy that may be trimmed, cut, or joined to more text."""
    if copy.startswith(original):
        return len(original)
    start, places = "".join(original.split()), [i for i, c in enumerate(copy) if not c.isspace()]
    kept = "".join(copy[i] for i in places[: len(start)])
    return places[len(kept) - 1] + 1 if start.startswith(kept) else None
