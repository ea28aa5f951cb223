"""AWS's event stream, and the limits of a call to a model service."""

import asyncio
import struct
import zlib

import httpx2
import pytest
from botocore.eventstream import EventStreamBuffer

from toolmask.core.errors import RequestError
from toolmask.core.messages import Frame
from toolmask.transports.framing import EVENT_STREAM

FRAMES = [Frame("contentBlockDelta", {"delta": {"text": "é" * n}}) for n in (0, 1, 300)]
STREAM = b"".join(map(EVENT_STREAM.write, FRAMES))


def read(stream, size):
    async def parts():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    async def frames():
        return [frame async for frame in EVENT_STREAM.read(httpx2.Response(200, content=parts()))]

    return asyncio.run(frames())


@pytest.mark.parametrize("size", [1, 11, 13, len(STREAM)])
def test_events_are_read_as_botocore_reads_them_however_they_arrive(size):
    (buffer := EventStreamBuffer()).add_data(STREAM)
    expected = [(event.headers[":event-type"], event.payload.decode()) for event in buffer]
    assert [(frame.name, frame.text) for frame in read(STREAM, size)] == expected
    assert len(expected) == len(FRAMES)


def test_any_changed_byte_is_found():
    event = EVENT_STREAM.write(FRAMES[0])
    for place in range(len(event)):
        with pytest.raises(RequestError, match="garbled"):
            read(event[:place] + bytes([event[place] ^ 1]) + event[place + 1 :], 50)


def test_an_impossible_length_is_refused_without_waiting_for_more():
    prelude = struct.pack(">II", 2**31, 0)
    with pytest.raises(RequestError, match="garbled"):
        read(prelude + struct.pack(">I", zlib.crc32(prelude)), 12)
