"""What Converse's and Messages' streams share: numbered blocks, one after the other."""

from collections.abc import Iterator
from dataclasses import replace

from toolmask.core.messages import (
    Call,
    Delta,
    End,
    Event,
    PartEnd,
    PartStart,
    Reasoning,
    Said,
    Stop,
    with_content,
)
from toolmask.core.model import Usage
from toolmask.protocols.codec import Reader
from toolmask.protocols.signatures import signed


class BlockReader(Reader):
    def __init__(self) -> None:
        self.stop: Stop | None = None
        self.usage = Usage()
        self._index: object = None
        self._open: Said | None = None
        self._fragments: list[str] = []

    def add(self, index: object, part: Said, text: str = "") -> Iterator[Event]:
        """Starts the block if it is a new one. A signature may come in fragments too."""
        if self._open is None or index != self._index:
            yield from self.end_block()
            self._index, self._open = index, part
            yield PartStart(part)
        elif isinstance(part, Reasoning) and isinstance(known := self._open, Reasoning):
            more = {name: known.opaque.get(name, "") + value for name, value in part.opaque.items()}
            self._open = replace(known, opaque=known.opaque | more)
        if text:
            self._fragments.append(text)
            yield Delta(text)

    def add_arguments(self, index: object, text: str) -> Iterator[Event]:
        """Adds to a call's arguments, unless the service runs that tool itself."""
        if isinstance(self._open, Call) and index == self._index:
            yield from self.add(index, self._open, text)

    def end_block(self) -> Iterator[Event]:
        part, text = self._open, "".join(self._fragments)
        self._open, self._fragments = None, []
        if isinstance(part, Reasoning) and "signature" in part.opaque:
            yield PartEnd(signed(text, part.opaque["signature"]))
        elif isinstance(part, Call) and not text:
            yield from (Delta("{}"), PartEnd(with_content(part, "{}")))
        elif part:
            yield PartEnd(with_content(part, text))

    def close(self) -> Iterator[Event]:
        if self.stop:
            yield from self.end_block()
            yield End(self.stop, self.usage)
