"""ConverseStream events, in AWS's binary event stream. An event here is `{type: payload}`."""

import struct
import zlib
from collections.abc import Hashable, Iterator
from dataclasses import replace

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json, compact_json
from toolmask.formats.converse import error_code
from toolmask.formats.streams.pieces import Piece

# A stream can carry only these; clients would not understand another.
ERROR_STATUSES = {
    "InternalServerException": 500,
    "ModelStreamErrorException": 424,
    "ServiceUnavailableException": 503,
    "ThrottlingException": 429,
    "ValidationException": 400,
}
_STRING_HEADER = 7


def _frame(kind: str, name: str, payload: Json) -> bytes:
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)])
        + key.encode()
        + struct.pack(">BH", _STRING_HEADER, len(value.encode()))
        + value.encode()
        for key, value in fields.items()
    )
    content = headers + compact_json(payload).encode()
    return _checked(_checked(struct.pack(">II", len(content) + 16, len(headers))) + content)


def _checked(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


class ConverseStream:
    media_type = "application/vnd.amazon.eventstream"
    ping = _frame("event", "waiting", {})  # AWS's SDKs pass over an event that they do not know.
    end = b""

    def __init__(self) -> None:
        self._indexes: dict[Hashable, int] = {}

    def pieces(self, event: Json, attempt: int) -> Iterator[Piece]:
        ((kind, payload),) = event.items()
        block = (attempt, payload["contentBlockIndex"]) if "contentBlockIndex" in payload else None
        content = payload.get("start") or payload.get("delta") or {}
        if kind == "messageStart":
            yield Piece("opening", event)
        elif kind == "messageStop":
            yield Piece("stop", event)
        elif kind == "metadata":
            yield Piece("usage", event, usage=payload.get("usage"))
        elif kind == "contentBlockStop":
            yield Piece("block end", event, block)
        elif "toolUse" in content:
            use = content["toolUse"]
            yield Piece("call", event, block, use.get("input", ""), use.get("name", ""))
        elif "reasoningContent" in content:
            yield Piece("reasoning", event, block)
        else:
            yield Piece(
                "text" if "text" in content else "other", event, block, content.get("text", "")
            )

    def with_text(self, piece: Piece, text: str) -> Piece:
        return replace(piece, event=_changed(piece.event, delta={"text": text}), text=text)

    def with_usage(self, piece: Piece, usage: Json) -> Piece:
        return replace(piece, event=_changed(piece.event, usage=usage))

    def encode(self, piece: Piece) -> bytes:
        event = piece.event
        if piece.kind == "block end" and piece.block not in self._indexes:
            return b""  # None of the block was written.
        if piece.block is not None:
            index = self._indexes.setdefault(piece.block, len(self._indexes))
            event = _changed(event, contentBlockIndex=index)
        ((kind, payload),) = event.items()
        return _frame("event", kind, payload)

    def encode_error(self, error: RequestError) -> bytes:
        code = error_code(error)
        code = code if code in ERROR_STATUSES else "ModelStreamErrorException"
        return _frame("exception", code[0].lower() + code[1:], {"message": str(error)})


def _changed(event: Json, **fields: object) -> Json:
    return {kind: payload | fields for kind, payload in event.items()}
