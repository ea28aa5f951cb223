"""What we do ourselves of AWS's wire formats, held to botocore."""

import asyncio
import struct
import zlib

import httpx2
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer

from toolmask.core.errors import RequestError
from toolmask.core.messages import Frame
from toolmask.transports.framing import EVENT_STREAM
from toolmask.transports.signer import Signer

ARN = "arn%3Aaws%3Abedrock%3Aeu-west-1%3A123456789012%3Aapplication-inference-profile%2Fa1"
FRAMES = [Frame("contentBlockDelta", {"delta": {"text": "é" * n}}) for n in (0, 1, 300)]
STREAM = b"".join(map(EVENT_STREAM.write, FRAMES))


def botocores_signature(url, headers, content, credentials, service, region):
    """Over the headers that the authorization names."""
    names = headers["authorization"].split("SignedHeaders=")[1].partition(",")[0].split(";")
    request = AWSRequest("POST", url, {n: headers[n] for n in names if n != "host"}, content)
    request.context["timestamp"] = headers["x-amz-date"]
    auth = SigV4Auth(credentials, service, region)
    signature = auth.signature(
        auth.string_to_sign(request, auth.canonical_request(request)), request
    )
    auth._inject_signature_to_request(request, signature)
    return request.headers["Authorization"]


@pytest.mark.parametrize("token", [None, "to/ken="])
@pytest.mark.parametrize(
    "url",
    [
        "https://dynamodb.eu-west-1.amazonaws.com",
        "https://bedrock-runtime.eu-west-1.amazonaws.com/model/eu.anthropic.claude-v1%3A0/invoke",
        f"https://Bedrock.example:443/base//model/{ARN}/converse",
        "http://[::1]:4566/",
    ],
)
def test_a_signature_is_botocores(url, token):
    credentials = Credentials("AKID", "se/cret", token)
    own = {"Content-Type": "application/json", "X-Amzn-Bedrock-Trace": " a   b ", "User-Agent": "x"}
    sent = Signer(url, "bedrock", "eu-west-1", credentials).signed(own, b"{}")
    expected = botocores_signature(url, sent, b"{}", credentials, "bedrock", "eu-west-1")
    assert sent["authorization"] == expected
    signed = f"content-type;host;x-amz-date;{'x-amz-security-token;' * bool(token)}x-amzn-bedrock"
    assert f"SignedHeaders={signed}-trace," in expected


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


@pytest.mark.parametrize("lengths", [(0, 0), (15, 0), (40, 25), (2**31, 0)])
def test_impossible_lengths_are_refused_without_waiting_for_more(lengths):
    prelude = struct.pack(">II", *lengths)
    with pytest.raises(RequestError, match="garbled"):
        read(prelude + struct.pack(">I", zlib.crc32(prelude)), 12)
