"""One model call, between the client's protocol and the upstream's.

The same protocol on both sides: patch and forward. Otherwise: decode, then encode.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from toolmask.core.errors import Fault
from toolmask.core.json_data import Json, loaded, utf8_json
from toolmask.core.messages import (
    Call,
    End,
    Event,
    Frame,
    PartEnd,
    PartStart,
    Tools,
    as_events,
    assembled,
    definitions,
)
from toolmask.core.model import CacheDepth
from toolmask.core.profile import ModelProfile
from toolmask.protocols.appending import Appended, Appending
from toolmask.protocols.base import Address, Protocol
from toolmask.protocols.catalogs import Catalog
from toolmask.protocols.fitting import fitted, fitted_tools
from toolmask.protocols.renaming import RenamedTools, Renaming, qualified
from toolmask.protocols.turns import paired


@dataclass(frozen=True, slots=True)
class ModelCall:
    protocol: Protocol
    model: str
    body: Json
    """In the client's protocol, so that fields we do not know survive."""
    content: bytes | None = None
    """That body as it came, to be sent if nothing is changed."""
    catalog: Catalog | None = None
    """The list of tools in that body."""
    streams: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    """The client's, of which its protocol's own go to a service of that protocol."""
    credentials: Mapping[str, str] = field(default_factory=dict)
    profile: ModelProfile = field(default_factory=ModelProfile)
    alias: str | None = None
    """The id that the service is given, if that is not the model's own."""
    cache: CacheDepth = CacheDepth.NONE
    hint: str = ""
    """Text for the very end of the prompt, past what is cached."""
    drops_stale_thinking: bool = False
    avoided: frozenset[Fault] = frozenset()
    """Refusals that this service has given, and that the request is changed not to meet."""

    __repr__ = object.__repr__  # It holds secrets.

    @property
    def own_headers(self) -> dict[str, str]:
        prefixes = self.protocol.header_prefixes
        return {
            name: text
            for name, text in self.headers.items()
            if name.startswith(prefixes) and text.isascii()
        }


class _TranslatedTools:
    """A list of tools in each form between the client's and the upstream's."""

    def __init__(self, decoded: Tools, target: Protocol, profile: ModelProfile) -> None:
        is_claudes = target.origin == "claude"
        self.decoded, self.renamed = decoded, RenamedTools(decoded, is_claudes)
        self.fitted = (
            fitted_tools(self.renamed.tools, profile) if is_claudes else self.renamed.tools
        )
        self.encoded = target.encode_tools(self.fitted)
        strict = (qualified(t.namespace, t.name) for t in definitions(decoded) if t.strict)
        self.unenforced = set(strict if is_claudes and not profile.strict_tools else ())


class Bridge:
    """Making one reads the whole request. Raises InputError."""

    def __init__(
        self,
        call: ModelCall,
        target: Protocol,
        shown: Json | None = None,
        added: Appending | None = None,
    ) -> None:
        """`shown` is the client's body with another list of tools."""
        self.call, self._target = call, target
        self.target_is_claude = target.origin == "claude"
        self.is_translated = call.protocol.family != target.family
        self.keeps_answers = not self.is_translated and target.keeps_answers(call.body)
        self.dropped: tuple[str, ...] = ()
        self.unenforced: set[str] = set()
        """Tools that the client declared strict, and that this service does not hold to it."""
        self._renaming: Renaming | None = None
        self._keeps_one_call = self._has_called = self._is_skipping = False
        self.streams = call.streams and Fault.STREAMED_TOOLS not in call.avoided
        self._is_changed = added is not None or (shown is not None and shown is not call.body)
        self.appender = target.appender if added else None
        self._reply: Json = {}
        self._frames: list[Frame] = []
        self.appended: Appended | None = None
        self.curable: set[Fault] = set()
        """The refusals that could be of our own making."""
        body = self._translated(shown or call.body) if self.is_translated else shown or call.body
        if call.drops_stale_thinking:
            body = target.dropping_stale_thinking(body)
        if call.cache and Fault.CACHE_POINTS not in call.avoided:
            body = target.with_cache_points(body, call.cache, call.profile)
            self.curable |= set() if added else {Fault.CACHE_POINTS}
        if added and self.appender:
            self.appended = self.appender.appended(body, added)
            body = self.appended.body
        if call.hint:
            body = target.with_hint(body, call.hint)
        # A client's own stream is changed only for a cost that could then be logged.
        is_wanted = self.is_translated or call.profile.input_price is not None
        asks_for_usage = self.streams and is_wanted and Fault.USAGE_OPTION not in call.avoided
        if asks_for_usage and (asking := target.asking_for_usage(body)) is not body:
            body = asking
            self.curable.add(Fault.USAGE_OPTION)
        if self.is_translated:
            self.curable.add(Fault.STREAMED_TOOLS)
        elif target.refuses_some_beta(call.own_headers):
            self.curable.add(Fault.BETAS)
        to = Address(
            call.protocol,
            call.alias or call.model,
            call.profile,
            self.streams,
            Fault.BETAS not in call.avoided,
        )
        body, self.headers = target.addressed(
            body, {} if self.is_translated else call.own_headers, to
        )
        self.dropped += ("anthropic-beta",) * (Fault.BETAS in self.curable & call.avoided)
        self.body = body
        self.content = call.content if call.content and body is call.body else utf8_json(body)
        self._reader, self._writer = target.reader(), call.protocol.writer(call.model, call.body)
        is_asked = call.protocol.asking_for_usage(call.body) is call.body
        self.hides_usage = not is_asked and (
            self.is_translated or asks_for_usage or not self.streams
        )
        """Whether a stream's usage is there for the gateway alone."""

    def _translated(self, body: Json) -> Json:
        call, target = self.call, self._target
        source, catalog, tools = call.protocol, call.catalog, None
        if catalog and body is call.body and not source.is_restricted(body):
            tools = catalog.translation(
                (source.family, target.family, call.profile),
                lambda: _TranslatedTools(source.decode_tools(body), target, call.profile),
            )
        request = source.decode_request(body, tools and tools.decoded)
        if not (tools and tools.decoded == request.tools):
            tools = _TranslatedTools(request.tools, target, call.profile)
        if call.alias and target.origin != "claude":  # They were meant for the model that it names.
            request = replace(request, claude_fields={}, top_k=None)
        self.unenforced = tools.unenforced
        request = replace(request, turns=tuple(paired(request.turns)), tools=tools.fitted)
        self._renaming = Renaming(request, tools.renamed)
        request = fitted(self._renaming.request, call.protocol, target, call.model, call.profile)
        self.dropped, self._keeps_one_call = request.dropped, request.one_call
        self.streams &= call.profile.streams_tools or not request.tools
        return target.encode_request(request, call.profile, tools.encoded if request.tools else [])

    def reply(self, content: bytes) -> tuple[Json, bytes | None]:
        """A whole answer in the client's protocol, with its bytes if nothing was changed."""
        reply = self._received(content)
        if not self.is_translated:
            own = self._target.with_own_fields(reply, self.call.body) if self._is_changed else reply
            return own, None if self._is_changed and (
                self.appender or own is not reply
            ) else content
        restored = assembled(self._restored(as_events(self._target.decode_reply(reply))))
        assert restored is not None
        return self._writer.reply(restored), None

    def reply_as_frames(self, content: bytes) -> list[Frame]:
        return self._written(as_events(self._target.decode_reply(self._received(content))))

    def _received(self, content: bytes) -> Json:
        self._reply = {**loaded(content)}
        return self.appender.unmarked(self._reply) if self.appender else self._reply

    def said(self) -> list[Json]:
        """The blocks of an appended call's answer, as the upstream is to get them back."""
        assert self.appender is not None
        blocks = (
            self.appender.said(self._reply) if self._reply else self.appender.streamed(self._frames)
        )
        return (
            self.appender.as_replayed(blocks, not self.call.protocol.has_one_text)
            if self.is_translated
            else blocks
        )

    def frames(self, frame: Frame) -> list[Frame]:
        if self.appender:
            self._frames.append(frame)
            data = self.appender.unmarked(frame.data)
            frame = frame if data is frame.data else Frame(frame.name, data)
        if self.is_translated:
            return self._written(self._reader.events(frame))
        return [self._target.with_own_frame(frame, self.call.body) if self._is_changed else frame]

    def last_frames(self) -> list[Frame]:
        return self._written(self._reader.close()) if self.is_translated else []

    def _written(self, events: Iterable[Event]) -> list[Frame]:
        return [frame for event in self._restored(events) for frame in self._writer.frames(event)]

    def _restored(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if isinstance(event, PartStart) and isinstance(event.part, Call):
                self._is_skipping, self._has_called = (
                    self._keeps_one_call and self._has_called,
                    True,
                )
            if not self._is_skipping or isinstance(event, End):
                yield from self._renaming.restored_events(event) if self._renaming else [event]
            self._is_skipping &= not isinstance(event, PartEnd)
