"""What the gateway needs of a stream format."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json

Kind = Literal["opening", "reasoning", "text", "call", "block end", "other", "stop", "usage"]


@dataclass(frozen=True, slots=True)
class Piece:
    """An event that carries one kind of thing."""

    kind: Kind
    event: Json
    block: Hashable = None
    """The same for all pieces of one call or one block, and unique among the attempts."""
    text: str = ""
    """Of text, or of a call's arguments."""
    name: str = ""
    """Of a call."""
    usage: Json | None = None


class StreamFormat(Protocol):
    """Writes one response, which may be made from the events of several attempts."""

    media_type: str
    ping: bytes
    """Keeps a client waiting, and means nothing to it."""
    end: bytes

    def pieces(self, event: Json, attempt: int) -> Iterator[Piece]: ...

    def with_text(self, piece: Piece, text: str) -> Piece: ...

    def with_usage(self, piece: Piece, usage: Json) -> Piece: ...

    def encode(self, piece: Piece) -> bytes:
        """Numbers the blocks from 0, in the order in which they are written."""

    def encode_error(self, error: RequestError) -> bytes: ...
