"""What the gateway has added to a conversation, and must put back in every later request."""

from dataclasses import dataclass, replace

from toolmask.core.dispatcher import Dispatcher, Written
from toolmask.core.json_data import Json
from toolmask.core.tool import Names


@dataclass(frozen=True, slots=True)
class Block:
    """Outlines one block of an answer that held a search. The client has it unless it is hidden."""

    kind: str
    length: int = 0
    """This is the length of a text, which a client may join to the next."""
    hidden: Json | None = None
    """A hidden block is kept as the model wrote it."""
    result: str = ""
    """What the model was told, if it is a hidden call."""
    mark: str = ""
    """A short hash of its signature, if it has one."""
    original: Json | None = None
    """Text as the model wrote it, if reasoning is bound to it. A client may trim or drop it."""


@dataclass(frozen=True, slots=True)
class Round:
    """Holds what the gateway added around one model call."""

    loaded: Names = ()
    """The tools that were added just before it."""
    blocks: tuple[Block, ...] = ()
    """There are none if the client got its whole answer."""
    reminds: bool = True
    """Whether a system message that lasts for one turn is repeated after our own results."""
    only: Names = ()
    """The model was told that it may call only these, since the service could not see to that."""
    written: tuple[Written, ...] = ()


@dataclass(frozen=True, slots=True)
class Insertion:
    """The rounds behind one answer that the client has."""

    rounds: tuple[Round, ...]
    answer: str
    """This is a short hash of that answer."""
    number: int
    """How many answers came before it, in the client's history."""
    turn: int | None
    """It is that number in the upstream's form, or None if the service keeps this history."""
    marks: tuple[str, ...] = ()
    """Short hashes of that answer's signatures and random call ids."""


@dataclass(frozen=True, slots=True)
class Layout:
    carrier: str
    finder: str
    index: str
    """The end of the finder's description. It stays as it is, even if the catalog changes."""
    front: Names
    past: tuple[Insertion, ...] = ()
    rounds: tuple[Round, ...] = ()
    """These belong to the request that is being answered."""
    dispatcher: Dispatcher | None = None
    """The loaded tools are called through it, if there is one."""

    def after(self, insertion: Insertion) -> "Layout":
        """Gives the layout that is left once the current request has its answer."""
        return replace(self, past=(*self.past, insertion), rounds=())

    @property
    def loaded(self) -> Names:
        rounds = (*(each for insertion in self.past for each in insertion.rounds), *self.rounds)
        return tuple(dict.fromkeys(name for each in rounds for name in each.loaded))
