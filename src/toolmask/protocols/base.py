"""What the gateway needs of a protocol: a view of its own bodies, a codec, and its stream."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import reduce
from itertools import count
from typing import Any, Literal, TypeVar

from toolmask.core.conversation import Conversation
from toolmask.core.errors import InputError, RequestError
from toolmask.core.json_data import Json, summed
from toolmask.core.messages import (
    Call,
    Event,
    Frame,
    Origin,
    Reply,
    Request,
    Said,
    Stop,
    Text,
    Tools,
)
from toolmask.core.model import CacheDepth, Usage
from toolmask.core.profile import ModelProfile
from toolmask.core.selection import Reason
from toolmask.core.session import HeldAnswer
from toolmask.core.shapes import quoted
from toolmask.protocols.appending import SEPARATOR, Appender
from toolmask.protocols.reading import read_conversation
from toolmask.protocols.signatures import signatures_in, signatures_in_id
from toolmask.protocols.transcript import Transcript

Thinking = Literal["default", "off", "on", "effort", "budget"]
Kind = Literal["opening", "reasoning", "text", "call", "other", "ping", "ending"]

RoundReply = tuple[Json, Collection[int]]
"""A reply, and the places among its calls of those that the client is not to get."""
T = TypeVar("T")
_INPUT = re.compile("input|prompt|cache", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Piece:
    """A frame that carries one kind of thing, so that it can be held back or left out."""

    kind: Kind
    frame: Frame | None
    """None if a later piece's frame carries this too."""
    block: Hashable = None
    """The same for all pieces of one call or block, and unique among the attempts."""
    text: str = ""
    """Of text, or of a call's arguments."""
    name: str = ""
    call_id: str = ""
    """Both of a call, in one of its pieces."""
    stop: Stop | None = None
    usage: Json | None = None
    is_left_out: bool = False
    signature: str = ""
    """Of reasoning, or a fragment of it. At a stream's end, the last one in another form."""


class Splicer(ABC):
    """Makes one stream for the client from the frames of one or more model calls."""

    attempt = 0
    shown_id = latest_id = ""
    """The id that the client knows and the last attempt's, where a client can name an answer."""

    def begin(self, is_guarded: bool) -> None:
        """Before each model call. A guarded one may have pieces held back or left out."""
        self.attempt += 1

    @abstractmethod
    def pieces(self, frame: Frame) -> Iterator[Piece]: ...

    @abstractmethod
    def with_text(self, piece: Piece, text: str) -> Piece:
        """The text may be empty."""

    def with_usage(self, piece: Piece, usage: Json) -> Piece:
        return replace(piece, frame=piece.frame and piece.frame.changed(usage=usage))

    def leave_out(self, piece: Piece) -> None:  # noqa: B027 (few need to know)
        """In place of `frames`, for a piece of an answer that otherwise reaches the client."""

    @abstractmethod
    def frames(self, piece: Piece) -> Iterator[Frame]:
        """Numbers the blocks from 0, in the order in which they are written."""


class Reader(ABC):
    """Decodes one stream."""

    @abstractmethod
    def events(self, frame: Frame) -> Iterator[Event]: ...

    def close(self) -> Iterator[Event]:
        """No `End` if the stream was cut, which must not look like a finish."""
        yield from ()

    def read(self, frames: Iterable[Frame]) -> Iterator[Event]:
        for frame in frames:
            yield from self.events(frame)
        yield from self.close()


class Writer(ABC):
    """Encodes one answer, whole or streamed, for the client that sent `body`."""

    def __init__(self, model: str, body: Json) -> None:
        self.model, self.body = model, body

    @abstractmethod
    def reply(self, reply: Reply) -> Json: ...

    @abstractmethod
    def frames(self, event: Event) -> Iterator[Frame]: ...


@dataclass(frozen=True, slots=True)
class Address:
    """What a request says besides its prompt. Each protocol has its own place for these."""

    source: "Protocol"
    """The client's."""
    model: str
    profile: ModelProfile
    streams: bool = False
    keeps_betas: bool = True


class Protocol(ABC):
    """The view's methods raise InputError for a body that they cannot read."""

    reader: Callable[[], Reader]
    writer: Callable[[str, Json], Writer]
    splicer: Callable[[Json], Splicer]

    name: str
    family: str
    """Protocols of one family share a body, and differ only in where the model's id goes."""
    origin: Origin
    ping: Frame | None = None
    """If None, the framing has its own way to keep a client waiting."""
    end: Frame | None = None
    """What closes a stream, past its last event."""
    header_prefixes: tuple[str, ...] = ()
    """Of the request headers that are passed on. Any other could be the gateway's own secret."""
    has_choice_none = True
    has_one_text = False
    """Whether an answer's texts are joined into one."""
    appender: Appender | None = None
    history_field = "messages"

    # The view.

    @abstractmethod
    def conversation(self, body: Json) -> Conversation:
        """Once this has passed, so do `transcript` and `has_signed_thinking`."""

    @abstractmethod
    def transcript(self, body: Json) -> Transcript: ...

    @abstractmethod
    def tools(self, body: Json) -> list[Any]:
        """The definitions, whether the tool choice allows them or not."""

    @abstractmethod
    def chosen_tools(self, body: Json) -> list[str]:
        """The tools that the request's tool choice names, and which must therefore be sent."""

    @abstractmethod
    def forces_call(self, body: Json) -> bool: ...

    @abstractmethod
    def wants_json(self, body: Json) -> bool: ...

    @abstractmethod
    def has_signed_thinking(self, body: Json) -> bool: ...

    @abstractmethod
    def thinking(self, body: Json) -> Thinking: ...

    def as_logged(self, body: Json) -> Json:
        """The prompt, in a form that logs are read in."""
        return {
            name: body[name]
            for name in ("system", "messages", "tools", "toolConfig")
            if name in body
        }

    def held_answer(self, messages: Sequence[Json]) -> HeldAnswer:
        """Reads the messages of one answer, in a body that `conversation` has passed."""
        logged = self.as_logged({self.history_field: [*messages]})["messages"]
        read = read_conversation(logged, sized=True).messages
        calls = tuple(
            Call(*fields) for m in read for fields in zip(m.ids, m.calls, m.arguments, strict=True)
        )
        signatures = signatures_in(*(each for m in messages for each in self.signatures(m)))
        carried = tuple(each for call in calls for each in signatures_in_id(call.id))
        return HeldAnswer("".join(m.text for m in read), calls, signatures or carried)

    def signatures(self, message: Json) -> Iterable[object]:
        """The values in a message that may be signatures of reasoning."""
        return ()

    def template(self, body: Json) -> object:
        """What fills a prompt that the service has stored. The model sees that too."""
        return body.get("prompt") or body.get("promptVariables")

    def loses_by_translation(self, body: Json, headers: Mapping[str, str]) -> bool:
        """Whether it has something that `decode_request` would pass over without a word."""
        return False

    def asks_for_summary(self, body: Json) -> bool:
        """Whether the service is to compact the history, in place of answering."""
        return False

    def is_closed(self, body: Json) -> bool:
        """Whether its history ends with an item that must stay last."""
        return False

    def continued_id(self, body: Json) -> str:
        """Of the stored answer that it goes on from, in place of repeating the history."""
        return ""

    def continuing(self, body: Json, answer_id: str) -> Json:
        return body

    def unrestricted(self, body: Json) -> Json:
        return body

    def refuses_some_beta(self, headers: Mapping[str, str]) -> bool:
        return False

    def is_restricted(self, body: Json) -> bool:
        """Whether the chosen tools are the only ones that the model may call."""
        return False

    def keeps_answers(self, body: Json) -> bool:
        """Whether the service may store the answer, and then wants a result for each call in it."""
        return False

    def has_several_choices(self, body: Json) -> bool:
        return False

    def reason_to_leave(self, body: Json) -> Reason | None:
        """Why the request must reach the model as it is."""
        return None

    def named_model(self, body: Json) -> tuple[object, bool]:
        """And whether to stream, for a protocol whose path says neither."""
        return body.get("model"), bool(body.get("stream"))

    @abstractmethod
    def definition(self, name: str, description: str, schema: Json) -> Json: ...

    @abstractmethod
    def with_tools(self, body: Json, tools: list[Any]) -> Json: ...

    @abstractmethod
    def with_hint(self, body: Json, hint: str) -> Json: ...

    def with_cache_points(self, body: Json, depth: CacheDepth, profile: ModelProfile) -> Json:
        return body

    def dropping_stale_thinking(self, body: Json) -> Json:
        """So that the request passes although its reasoning was signed for another prompt."""
        return body

    def asking_for_usage(self, body: Json) -> Json:
        """For a stream, where that is not the default."""
        return body

    def is_only_usage(self, frame: Frame) -> bool:
        return False

    def addressed(
        self, body: Json, headers: Mapping[str, str], to: Address
    ) -> tuple[Json, Mapping[str, str]]:
        """Ready to send. The body is of this family, and the same object if nothing changed."""
        if to.model and body.get("model") != to.model:
            body = body | {"model": to.model}
        return body if bool(body.get("stream")) == to.streams else body | {
            "stream": to.streams
        }, headers

    def with_own_fields(self, reply: Json, body: Json) -> Json:
        """Where a reply repeats the request, it must repeat the client's."""
        return reply

    def with_own_frame(self, frame: Frame, body: Json) -> Frame:
        return frame

    def joined(self, replies: Sequence[RoundReply], model: str, body: Json) -> Json:
        """One answer from those of several rounds.

        This one suits a protocol that has no carrier, whose rounds we have translated ourselves.
        """
        parts = list[Said]()
        for whole, left_out in replies:
            reply = self.decode_reply(whole)
            if self.has_one_text and reply.text and any(isinstance(p, Text) for p in parts):
                parts.append(Text(SEPARATOR))
            parts += without_calls(self._own_parts(reply), lambda p: isinstance(p, Call), left_out)
        return self.writer(model, body).reply(replace(reply, parts=tuple(parts)))

    def without_text(self, reply: Json) -> Json:
        said = self.decode_reply(reply)
        parts = tuple(part for part in self._own_parts(said) if not isinstance(part, Text))
        return self.writer("", {}).reply(replace(said, parts=parts))

    def _own_parts(self, reply: Reply) -> Sequence[Said]:
        return reply.parts

    def joined_usage(self, usages: Sequence[Json], streams: bool) -> Json:
        """The usage of one answer that took several model calls.

        Clients take its input for the size of their context, so that is the last call's.
        """
        *earlier, last = usages
        total: Json = reduce(summed, usages)
        joined = last | {name: count for name, count in total.items() if not _INPUT.search(name)}
        for name in {"total_tokens", "totalTokens"} & joined.keys():
            joined[name] -= sum(self.usage(each).input_tokens for each in earlier)
        # A stream's headers have gone out before the sum is known.
        return joined | ({"toolmask_billed": asdict(self.usage(total))} if streams else {})

    def usage_of(self, reply: Json) -> Json:
        return usage if isinstance(usage := reply.get("usage"), dict) else {}

    def with_usage(self, reply: Json, usage: Json) -> Json:
        return reply | {"usage": usage}

    @abstractmethod
    def usage(self, usage: Json) -> Usage: ...

    # The codec.

    def takes_media_in_results(self, profile: ModelProfile) -> bool:
        return True

    @abstractmethod
    def decode_tools(self, body: Json) -> Tools: ...

    @abstractmethod
    def encode_tools(self, tools: Tools, /) -> list[Json]: ...

    @abstractmethod
    def decode_request(self, body: Json, tools: Tools | None = None) -> Request:
        """Refuses, by name, a field that would change the answer and has no neutral form."""

    @abstractmethod
    def encode_request(
        self, request: Request, profile: ModelProfile, tools: list[Json] | None = None
    ) -> Json:
        """Of a request that has been fitted to this protocol."""

    @abstractmethod
    def decode_reply(self, reply: Json) -> Reply: ...

    # Errors.

    @abstractmethod
    def error_body(self, error: RequestError) -> Json: ...

    def error_headers(self, error: RequestError) -> dict[str, str]:
        return {}

    @abstractmethod
    def error_frame(self, error: RequestError) -> Frame: ...


def without_calls(
    blocks: Iterable[T], is_call: Callable[[T], bool], places: Collection[int]
) -> list[T]:
    """Calls go by their places, since some servers give every call the same id."""
    numbers = count()
    return [block for block in blocks if not (is_call(block) and next(numbers) in places)]


def typed_frame(kind: str, **fields: Any) -> Frame:
    """Messages and Responses both name an event in its data too."""
    return Frame(kind, {"type": kind, **fields})


def unsupported(what: str) -> InputError:
    return InputError(f"{what} is not supported by this upstream's API; leave it out")


def refuse_unknown(fields: Json, known: Collection[str], harmless: Json, where: str = "") -> None:
    """`harmless` has, for some fields, the one value that changes nothing."""
    for name, value in fields.items():
        if name not in known and value not in (None, {}, [], harmless.get(name)):
            raise unsupported(f"{quoted(name)} in {where}" if where else quoted(name))
