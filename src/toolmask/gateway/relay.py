"""Passes a stream on as it arrives, holding back what a second attempt would have to replace.

Text goes out at once. While the list is masked, reasoning, calls and all that follows them wait
for the attempt to stand, or until an answer has waited a moment behind them. Where tools are
appended nothing is replaced, so only a search and what follows it wait.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace

from toolmask.core.errors import RequestError, reading_reply
from toolmask.core.json_data import Json
from toolmask.core.messages import Call, Stop
from toolmask.core.session import HeldAnswer
from toolmask.core.waits import Waits
from toolmask.gateway.delivery import Answer, Checkpoint
from toolmask.gateway.guard import CallGuard
from toolmask.protocols.aliases import qualified
from toolmask.protocols.bridge import Bridge, ModelCall
from toolmask.protocols.codec import Piece
from toolmask.protocols.joiner import SEPARATOR
from toolmask.protocols.signatures import signatures_in, signatures_in_id
from toolmask.transports.framing import Framing
from toolmask.upstreams.upstream import UpstreamResponse

_MOST_UNSENT = 64


class _Continuation:
    """Joins the text of a repeated call to the text that a client already has."""

    def __init__(self, said: list[str]) -> None:
        """`said` is what each earlier attempt wrote, of those whose text was sent."""
        self._said = said
        self._parts: list[str] = []
        self._has_parted = not said

    def next(self) -> "_Continuation":
        text = "".join(self._parts)
        return _Continuation([*self._said, text] if text and self._has_parted else self._said)

    def unsaid(self, fragment: str) -> str:
        """Gives what to send for a fragment: nothing, while it only repeats an earlier attempt."""
        self._parts.append(fragment)
        if self._has_parted:
            return fragment
        text = "".join(self._parts)
        if any(said.startswith(text.rstrip()) for said in self._said):
            return ""
        self._has_parted = True
        repeated = max((said for said in self._said if text.startswith(said)), key=len, default="")
        return text.removeprefix(repeated) if repeated else f"\n\n{text.lstrip()}"


@dataclass(slots=True)
class _Attempt:
    guard: CallGuard
    text: _Continuation
    follows_text: bool = False
    is_live: bool = False
    prefix: str = ""
    """It goes before the attempt's first text."""
    is_blocked: bool = False
    """Something has begun that needs checking, so nothing more may go out."""
    has_spoken: bool = False
    has_called: bool = False
    held: list[Piece] = field(default_factory=list)
    ending: list[Piece] = field(default_factory=list)
    calls: dict[Hashable, list[Piece]] = field(default_factory=dict)
    stop: Stop | None = None
    usage: Json = field(default_factory=dict)
    timer: asyncio.TimerHandle | None = None
    signatures: dict[Hashable, str] = field(default_factory=dict)
    reissued: str = ""

    def call(self, block: Hashable) -> Call:
        pieces = self.calls[block]
        name = next((piece.name for piece in reversed(pieces) if piece.name), "")
        return Call(pieces[0].call_id, name, "".join(piece.text for piece in pieces))


class Relay:
    def __init__(
        self,
        call: ModelCall,
        framing: Framing,
        write: Callable[[bytes], Awaitable[None]],
        waits: Waits,
    ) -> None:
        self._protocol = call.protocol
        self._framing = framing
        self._write = write
        self._waits = waits
        self._splicer = call.protocol.codec.splicer(call.body)
        self._attempt = _Attempt(CallGuard(), _Continuation([]))
        self._opening: list[Piece] = []
        self._is_open = False
        self._kept: list[Piece] = []
        """These pieces of earlier rounds are not yet sent."""
        self._sent_text: list[str] = []
        self._text_block: Hashable = None
        self._signatures: dict[Hashable, str] = {}
        """It holds the signature of each block of reasoning that has been sent."""
        self._outbox: list[bytes] = []
        self._writing = asyncio.Lock()
        self._late_flush: asyncio.Task[None] | None = None
        self._written_at = time.monotonic()
        self.has_status = False

    @property
    def has_spoken(self) -> bool:
        return self._attempt.has_spoken

    @property
    def text(self) -> str:
        held = (piece.text for piece in self._attempt.held if piece.kind == "text")
        return "".join([*self._sent_text, *held])

    def held(self, calls: Sequence[Call]) -> HeldAnswer:
        written = dict(self._signatures)
        for piece in self._attempt.held:
            _add_signature(written, piece)
        signatures = signatures_in(*written.values())
        signatures = signatures or tuple(s for call in calls for s in signatures_in_id(call.id))
        (reissued,) = signatures_in(self._attempt.reissued) or ("",)
        return HeldAnswer(self.text, tuple(calls), signatures, reissued)

    @property
    def ids(self) -> tuple[str, str]:
        return self._splicer.shown_id or self._splicer.latest_id, self._splicer.latest_id

    @asynccontextmanager
    async def keeping_alive(self) -> AsyncIterator[None]:
        pinging = asyncio.create_task(self._ping_when_silent())
        try:
            yield
        finally:
            async with self._writing:
                pinging.cancel()

    async def _ping_when_silent(self) -> None:
        ping = self._protocol.ping
        while True:
            await asyncio.sleep(self._written_at + self._waits.keep_alive - time.monotonic())
            if time.monotonic() - self._written_at >= self._waits.keep_alive:
                self._outbox.append(self._framing.write(ping) if ping else self._framing.ping)
                await self._flush()

    def begin(self, guard: CallGuard) -> None:
        self._splicer.begin(guard.is_active)
        self._opening.clear()
        if guard.appends:
            self._kept = self._kept if guard.follows_search else []
            follows = self._protocol.has_one_text and any(self._sent_text)
            self._attempt = _Attempt(
                guard, _Continuation([]), held=[*self._kept], is_live=not self._kept
            )
            self._attempt.prefix = SEPARATOR * follows
        else:
            self._kept = []
            self._attempt = _Attempt(
                guard, self._attempt.text.next(), self._is_open, not guard.is_active
            )
        self._attempt.is_blocked = guard.is_active and guard.holds_text

    async def receive(self, answering: UpstreamResponse, checkpoint: Checkpoint) -> Answer:
        attempt = self._attempt
        self._bridge: Bridge = answering.bridge
        self._holds_calls = answering.bridge.keeps_answers
        # A stream has the id of the attempt that opens it, and the client may go on from that id.
        attempt.is_live &= not (self._holds_calls and attempt.guard.is_active)
        try:
            async with aclosing(answering.frames()) as frames:
                async for frame in frames:
                    with reading_reply():
                        known_id, pieces = self._splicer.latest_id, [*self._splicer.pieces(frame)]
                    is_named = self._holds_calls and self._splicer.latest_id != known_id
                    if (signed := self._signed(pieces)) or is_named:
                        await checkpoint(HeldAnswer(signatures=signed), self.ids)
                    with reading_reply():
                        for piece in pieces:
                            self._take(piece)
                    if len(self._outbox) > _MOST_UNSENT:  # A slow client holds the model back.
                        await self._flush()
                    self._flush_soon()
        except RequestError as error:
            if error.verbatim and attempt.has_spoken and not attempt.guard.is_active:
                await self.finish(attempt.usage, ())  # The service's own error follows its end.
            raise
        finally:
            if attempt.timer:
                attempt.timer.cancel()
            if self._late_flush:
                await self._late_flush
        if attempt.stop is None:
            message = "the model service's stream ended before its answer did"
            raise RequestError(502, message, may_be_billed=True)
        calls = [*map(attempt.call, attempt.calls)]
        return Answer(calls, attempt.stop, attempt.usage, attempt.has_called)

    def _signed(self, pieces: Sequence[Piece]) -> tuple[str, ...]:
        """Gives the signatures that these pieces would give the client."""
        for piece in pieces:
            if piece.signature and piece.kind == "reasoning":
                _add_signature(self._attempt.signatures, piece)
                return signatures_in(self._attempt.signatures[piece.block])
            # Such a client gets the reasoning only in the id of a call.
            if piece.call_id and self._protocol.has_one_text:
                return signatures_in_id(piece.call_id)
        return ()

    def rewrite(self, calls: Mapping[int, Call]) -> Sequence[Call]:
        attempt, rewritten = self._attempt, dict[int, Piece]()
        for place, block in enumerate([*attempt.calls]):
            if not (call := calls.get(place)):
                continue
            unsent = call.arguments
            for number, piece in enumerate(attempt.calls[block]):
                text, unsent = (unsent, "") if piece.text else ("", unsent)
                frame = self._splicer.with_call(piece, call, text)
                name = piece.name and qualified(call.namespace, call.name)
                rewritten[id(piece)] = replace(piece, frame=frame, text=text, name=name)
                attempt.calls[block][number] = rewritten[id(piece)]
        attempt.held = [rewritten.get(id(piece), piece) for piece in attempt.held]
        return [*map(attempt.call, attempt.calls)]

    async def keep(self, left_out: Sequence[Call]) -> None:
        attempt = self._attempt
        self._leave_out(left_out)
        if attempt.guard.holds_text:
            texts = {piece.block for piece in attempt.held if piece.kind == "text" and piece.block}
            attempt.held = [p for p in attempt.held if p.kind != "text" and p.block not in texts]
        if self._is_open or not (self._holds_calls or attempt.guard.holds_text):
            self._release()
        self._kept = attempt.held
        await self._flush()

    def _leave_out(self, left_out: Sequence[Call]) -> None:
        attempt = self._attempt
        dropped = {block for block in attempt.calls if left_out and attempt.call(block) in left_out}
        attempt.held = [
            replace(p, is_left_out=True) if p.block in dropped else p for p in attempt.held
        ]

    async def finish(self, usage: Json, left_out: Sequence[Call]) -> None:
        attempt = self._attempt
        self._leave_out(left_out)
        is_summed = usage != attempt.usage
        for piece in attempt.ending:
            if not (
                self._bridge.hides_usage
                and piece.frame
                and self._splicer.is_only_usage(piece.frame)
            ):
                attempt.held.append(
                    self._splicer.with_usage(piece, usage) if piece.usage and is_summed else piece
                )
        with reading_reply():
            self._release()
        await self._flush()

    def _take(self, piece: Piece) -> None:
        attempt = self._attempt
        attempt.stop = attempt.stop or piece.stop
        attempt.usage = attempt.usage | piece.usage if piece.usage else attempt.usage
        if piece.kind == "ending" and piece.signature:
            attempt.reissued = piece.signature
        if piece.kind == "call":
            is_new = piece.block not in attempt.calls
            attempt.calls.setdefault(piece.block, []).append(piece)
            attempt.is_blocked |= bool(is_new or piece.name) and attempt.guard.suspects(piece.name)
            attempt.is_blocked |= self._holds_calls and attempt.guard.is_active
        if piece.kind == "ending" or (
            attempt.ending and piece.kind in ("opening", "other", "ping")
        ):
            attempt.ending.append(piece)
        elif piece.kind == "ping" and self._is_open:
            self._outbox += map(self._framing.write, self._splicer.frames(piece))
        elif piece.kind == "ping" or (
            piece.kind == "opening"
            and not attempt.has_spoken
            and len(attempt.held) <= len(self._kept)
        ):
            # It waits for the first content, so that an early error can still have its status.
            self._opening += [] if self._is_open else [piece]
        elif (
            piece.kind == "reasoning"
            and attempt.follows_text
            and self._bridge.target_is_claude  # Its reasoning must come first.
        ):
            return
        elif attempt.is_blocked or attempt.held:
            self._hold(piece)
        elif attempt.is_live or piece.kind not in ("reasoning", "call"):
            self._send(piece)
        else:
            self._hold(piece)

    def _hold(self, piece: Piece) -> None:
        attempt = self._attempt
        attempt.held.append(piece)
        if piece.kind in ("text", "call") and attempt.timer is None:
            attempt.timer = asyncio.get_running_loop().call_later(self._waits.hold, self._go_live)

    def _go_live(self) -> None:
        if not self._attempt.is_blocked:
            self._attempt.is_live = True
            self._release()
            self._flush_soon()

    def _release(self) -> None:
        held, self._attempt.held, self._kept = self._attempt.held, [], []
        for piece in held:
            self._send(piece)

    def _send(self, piece: Piece) -> None:
        attempt = self._attempt
        if piece.is_left_out:
            self._splicer.leave_out(piece)
            return
        if piece.kind == "text":
            text, attempt.prefix = attempt.prefix + attempt.text.unsaid(piece.text), ""
            if self._text_block not in (None, piece.block) and not self._protocol.has_one_text:
                self._sent_text.append("\n")  # As the client's next request will be read.
            self._sent_text.append(text)
            self._text_block = piece.block
            piece = piece if text == piece.text else self._splicer.with_text(piece, text)
        _add_signature(self._signatures, piece)
        for each in (*self._opening, piece):
            self._outbox += map(self._framing.write, self._splicer.frames(each))
        self._opening.clear()
        self._is_open = attempt.has_spoken = True
        attempt.has_called |= piece.kind == "call"

    def _flush_soon(self) -> None:
        """Events that arrived together then leave in one write."""
        if self._outbox and (self._late_flush is None or self._late_flush.done()):
            self._late_flush = asyncio.create_task(self._flush())

    async def _flush(self) -> None:
        async with self._writing:
            while self._outbox:
                data, self._outbox = b"".join(self._outbox), []
                self._written_at, self.has_status = time.monotonic(), True
                await self._write(data)


def _add_signature(by_block: dict[Hashable, str], piece: Piece) -> None:
    if piece.signature and piece.kind == "reasoning":
        by_block[piece.block] = by_block.get(piece.block, "") + piece.signature
