"""Messages events, as pieces that can be held and spliced."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from toolmask.core.json_data import Json
from toolmask.core.messages import Call, Frame
from toolmask.protocols.codec import Kind, Piece, Splicer
from toolmask.protocols.messages.replies import STOPS, usage_in

KINDS: dict[object, Kind] = {
    "thinking": "reasoning",
    "redacted_thinking": "reasoning",
    "tool_use": "call",
}


class MessagesSplicer(Splicer):
    def __init__(self, body: Json) -> None:
        self._kinds: dict[Hashable, Kind] = {}
        self._indexes: dict[Hashable, int] = {}
        self._unstarted: dict[Hashable, Frame] = {}

    def pieces(self, frame: Frame) -> Iterator[Piece]:
        data, kind = frame.data, frame.data.get("type", frame.name)
        block = (self.attempt, data["index"]) if "index" in data else None
        delta = data.get("delta") or {}
        if kind == "message_start":
            yield Piece("opening", frame, usage=usage_in(data))
        elif kind == "message_delta":
            yield Piece(
                "ending",
                frame,
                stop=STOPS.get(delta.get("stop_reason"), "end"),
                usage=usage_in(data),
            )
        elif kind in ("message_stop", "ping"):
            yield Piece("ping" if kind == "ping" else "ending", frame)
        elif kind == "content_block_start":
            start = data["content_block"]
            self._kinds[block] = KINDS.get(start.get("type"), "other")
            name, call_id = start.get("name", ""), start.get("id", "")
            is_thought = self._kinds[block] == "reasoning"
            signature = (start.get("signature") or start.get("data") or "") if is_thought else ""
            yield Piece(self._kinds[block], frame, block, "", name, call_id, signature=signature)
        elif delta.get("type") == "text_delta" and delta["text"]:
            yield Piece("text", frame, block, delta["text"])
        else:
            text, signature = delta.get("partial_json", ""), delta.get("signature") or ""
            yield Piece(self._kinds.get(block, "other"), frame, block, text, signature=signature)

    def with_text(self, piece: Piece, text: str) -> Piece:
        frame = (
            piece.frame.changed(delta={"type": "text_delta", "text": text})
            if piece.frame and text
            else None
        )
        return replace(piece, frame=frame, text=text)

    def with_call(self, piece: Piece, call: Call, text: str) -> Frame | None:
        if (frame := piece.frame) and piece.name:
            return frame.changed(content_block=frame.data["content_block"] | {"name": call.name})
        if frame and piece.text:
            delta = frame.data["delta"] | {"partial_json": text}
            return frame.changed(delta=delta) if text else None
        return frame

    def frames(self, piece: Piece) -> Iterator[Frame]:
        frame, block = piece.frame, piece.block
        if frame is None or block is None:
            yield from [frame] if frame else []
        elif self.attempt > 1 and frame.data.get("content_block", {}).get("type") == "text":
            self._unstarted[block] = frame  # All its text may turn out to have been sent already.
        elif block not in self._unstarted or frame.data.get("type") != "content_block_stop":
            index = self._indexes.setdefault(block, len(self._indexes))
            for each in filter(None, (self._unstarted.pop(block, None), frame)):
                yield each if each.data["index"] == index else each.changed(index=index)
