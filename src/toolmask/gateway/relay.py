"""Passes a stream on as it arrives, holding back what a second attempt would have to replace.

Text goes out at once. While the list is masked, reasoning, calls and all that follows them wait
for the attempt to stand, or until an answer has waited HOLD_SECONDS behind them.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.model import ModelCall, ToolCall, Upstream
from toolmask.core.replies import understood
from toolmask.formats.streams.pieces import Piece, StreamFormat
from toolmask.gateway.continuation import Continuation
from toolmask.gateway.delivery import Answer
from toolmask.gateway.finder import Guard

HOLD_SECONDS = 1.0
PING_SECONDS = 10.0


@dataclass(slots=True)
class _Attempt:
    text: Continuation
    follows_text: bool = False
    is_live: bool = False
    is_blocked: bool = False
    """A call has begun that needs checking, so nothing more may go out."""
    has_spoken: bool = False
    has_called: bool = False
    held: list[Piece] = field(default_factory=list)
    ending: list[Piece] = field(default_factory=list)
    calls: dict[Hashable, ToolCall] = field(default_factory=dict)
    timer: asyncio.TimerHandle | None = None


class Relay:
    def __init__(self, stream: StreamFormat, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._stream, self._write = stream, write
        self._attempt, self._attempts = _Attempt(Continuation([])), 0
        self._opening: list[Piece] = []
        self._is_open = False
        self._sent_text: list[str] = []
        self._outbox: list[bytes] = []
        self._writing = asyncio.Lock()
        self._late_flush: asyncio.Task[None] | None = None
        self._written_at = time.monotonic()

    @property
    def has_spoken(self) -> bool:
        return self._attempt.has_spoken

    @property
    def text(self) -> str:
        held = (piece.text for piece in self._attempt.held if piece.kind == "text")
        return "".join([*self._sent_text, *held])

    async def attempt(self, upstream: Upstream, call: ModelCall, guard: Guard) -> Answer:
        self._attempts += 1
        self._opening.clear()
        attempt = _Attempt(self._attempt.text.next(), self._is_open, not guard.is_active)
        self._attempt = attempt
        try:
            async with aclosing(upstream.stream(call)) as events:
                async for event in events:
                    with understood():
                        for piece in self._stream.pieces(event, self._attempts):
                            self._take(piece, guard)
                    await self._flush()
        finally:
            if attempt.timer:
                attempt.timer.cancel()
            if self._late_flush:
                await self._late_flush
        if not any(piece.kind == "stop" for piece in attempt.ending):
            raise RequestError(502, "the model service's stream ended before its answer did")
        usage = next((piece.usage for piece in reversed(attempt.ending) if piece.usage), {})
        return Answer(list(attempt.calls.values()), usage, attempt.has_called)

    async def finish(self, usage: Json, left_out: Sequence[ToolCall]) -> None:
        attempt = self._attempt
        dropped = {block for block, call in attempt.calls.items() if call in left_out}
        attempt.held = [piece for piece in attempt.held if piece.block not in dropped]
        attempt.held += [
            self._stream.with_usage(p, usage) if p.usage else p for p in attempt.ending
        ]
        with understood():
            self._release()
        await self._flush()

    def _take(self, piece: Piece, guard: Guard) -> None:
        attempt = self._attempt
        if piece.kind == "call":
            known = attempt.calls.get(piece.block, ToolCall("", ""))
            call = ToolCall(piece.name or known.name, known.arguments + piece.text)
            attempt.calls[piece.block] = call
            attempt.is_blocked |= guard.suspects(call.name)
        if piece.kind == "opening":
            # It waits for the first content, so that an early error can still have its status.
            self._opening += [] if self._is_open else [piece]
        elif piece.kind in ("stop", "usage"):
            attempt.ending.append(piece)
        elif piece.kind == "reasoning" and attempt.follows_text:
            return  # Reasoning must open a message, and this one is under way.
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
            attempt.timer = asyncio.get_running_loop().call_later(HOLD_SECONDS, self._go_live)

    def _go_live(self) -> None:
        if not self._attempt.is_blocked:
            self._attempt.is_live = True
            self._release()
            self._late_flush = asyncio.create_task(self._flush())

    def _release(self) -> None:
        held, self._attempt.held = self._attempt.held, []
        for piece in held:
            self._send(piece)

    def _send(self, piece: Piece) -> None:
        attempt = self._attempt
        if piece.kind == "text":
            if not (text := attempt.text.unsaid(piece.text)):
                return
            piece = self._stream.with_text(piece, text)
            self._sent_text.append(text)
        self._outbox += map(self._stream.encode, [*self._opening, piece])
        self._opening.clear()
        self._is_open = attempt.has_spoken = True
        attempt.has_called |= piece.kind == "call"

    async def _flush(self) -> None:
        async with self._writing:
            data, self._outbox = b"".join(self._outbox), []
            if data or time.monotonic() - self._written_at > PING_SECONDS:
                self._written_at = time.monotonic()
                await self._write(data or self._stream.ping)
