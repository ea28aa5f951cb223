"""Server-sent events, and AWS's binary event stream."""

import base64
import struct
import zlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cached_property
from typing import Protocol

import httpx2
from botocore.eventstream import EventStreamBuffer, ParserError

from toolmask.core.errors import RequestError, reading_reply
from toolmask.core.json_data import Json, loaded, reply_json, utf8_json
from toolmask.core.messages import Frame

_STRING_HEADER = 7


class Framing(Protocol):
    media_type: str

    @property
    def ping(self) -> bytes:
        """Keeps a client waiting, and means nothing to it."""

    def read(self, response: httpx2.Response) -> AsyncGenerator[Frame]: ...

    def write(self, frame: Frame) -> bytes: ...


class ServerSentEvents:
    media_type = "text/event-stream"
    ping = b": waiting\n\n"

    async def read(self, response: httpx2.Response) -> AsyncGenerator[Frame]:
        response.headers["content-type"] = self.media_type  # Some servers label theirs otherwise.
        async for event in httpx2.EventSource(response, max_event_size=None):
            if text := event.data.strip():
                yield Frame("" if event.event == "message" else event.event, _fields(text), text)

    def write(self, frame: Frame) -> bytes:
        name = f"event: {frame.name}\n".encode() if frame.name else b""
        return b"%sdata: %s\n\n" % (name, _content(frame).replace(b"\n", b"\ndata: "))


class EventStream:
    media_type = "application/vnd.amazon.eventstream"

    @cached_property
    def ping(self) -> bytes:
        return EventStream.write(self, Frame("waiting", {}))  # SDKs pass over an unknown event.

    async def read(self, response: httpx2.Response) -> AsyncGenerator[Frame]:
        async with aclosing(aws_events(response)) as events:
            async for name, payload, is_exception in events:
                text = payload.decode(errors="replace")
                yield Frame(name, _fields(text), text, is_exception)

    def write(self, frame: Frame) -> bytes:
        headers = _headers(frame.name, frame.is_exception)
        content = headers + _content(frame)
        return _checked(_checked(struct.pack(">II", len(content) + 16, len(headers))) + content)


class Chunks(EventStream):
    """Frames InvokeModel's stream: each of the model's events, in base64, within an AWS event."""

    async def read(self, response: httpx2.Response) -> AsyncGenerator[Frame]:
        async with aclosing(super().read(response)) as frames:
            async for frame in frames:
                if frame.name == "chunk":
                    with reading_reply():
                        text = base64.b64decode(frame.data["bytes"]).decode()
                    yield Frame(str((data := _fields(text)).get("type", "")), data, text)
                elif frame.is_exception:
                    yield frame

    def write(self, frame: Frame) -> bytes:
        if frame.is_exception:
            return super().write(frame)
        if frame.name == "ping":  # Bedrock sends none, so its clients do not expect one.
            return self.ping
        encoded = base64.b64encode(_content(frame)).decode()
        return super().write(Frame("chunk", {"bytes": encoded}))


SSE, EVENT_STREAM, CHUNKS = ServerSentEvents(), EventStream(), Chunks()


async def aws_events(response: httpx2.Response) -> AsyncGenerator[tuple[str, bytes, bool]]:
    """Yields the name and payload of each event, and whether it is an exception."""
    buffer = EventStreamBuffer()
    async for data in response.aiter_bytes():
        buffer.add_data(data)
        try:
            for event in buffer:
                kind, headers = event.headers.get(":message-type"), event.headers
                name = headers.get(f":{kind}-type") or headers.get(":error-code") or ""
                message = {"message": headers.get(":error-message")}
                yield (
                    name,
                    event.payload or (b"" if kind == "event" else utf8_json(message)),
                    kind != "event",
                )
        except (LookupError, ParserError, ValueError, struct.error) as error:
            raise RequestError(502, "the model service's stream is garbled") from error


def _headers(name: str, is_exception: bool) -> bytes:
    kind = "exception" if is_exception else "event"
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    return b"".join(
        bytes([len(key)])
        + key.encode()
        + struct.pack(">BH", _STRING_HEADER, len(value.encode()))
        + value.encode()
        for key, value in fields.items()
    )


def _fields(text: str) -> Json:
    """Reads a JSON object, or nothing. The text still reaches a client of the same protocol."""
    try:
        return {**loaded(text)}
    except (RecursionError, TypeError, ValueError):
        return {}


def _content(frame: Frame) -> bytes:
    return frame.text.encode() or reply_json(frame.data)


def _checked(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
