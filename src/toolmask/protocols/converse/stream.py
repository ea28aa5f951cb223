"""ConverseStream events, as pieces that can be held and spliced."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from toolmask.core.json_data import Json
from toolmask.core.messages import Call, Frame
from toolmask.protocols.codec import Piece, Splicer
from toolmask.protocols.converse.replies import STOPS

_INDEX = "contentBlockIndex"


class ConverseSplicer(Splicer):
    def __init__(self, body: Json) -> None:
        self._indexes: dict[Hashable, int] = {}
        self._begun: set[Hashable] = set()

    def pieces(self, frame: Frame) -> Iterator[Piece]:
        block = (self.attempt, frame.data[_INDEX]) if _INDEX in frame.data else None
        content = frame.data.get("start") or frame.data.get("delta") or {}
        if content:
            self._begun.add(block)
        if frame.name == "messageStart":
            yield Piece("opening", frame)
        elif frame.name == "messageStop":
            yield Piece("ending", frame, stop=STOPS.get(frame.data.get("stopReason"), "end"))
        elif frame.name == "metadata":
            yield Piece("ending", frame, usage=frame.data.get("usage"))
        elif "toolUse" in content:
            use = content["toolUse"]
            yield Piece(
                "call",
                frame,
                block,
                use.get("input", ""),
                use.get("name", ""),
                use.get("toolUseId", ""),
            )
        elif "reasoningContent" in content:
            thought = content["reasoningContent"]
            signature = thought.get("signature") or thought.get("redactedContent") or ""
            yield Piece("reasoning", frame, block, signature=signature)
        else:
            yield Piece(
                "text" if content.get("text") else "other", frame, block, content.get("text", "")
            )

    def with_text(self, piece: Piece, text: str) -> Piece:
        frame = piece.frame.changed(delta={"text": text}) if piece.frame and text else None
        return replace(piece, frame=frame, text=text)

    def with_call(self, piece: Piece, call: Call, text: str) -> Frame | None:
        if piece.frame and piece.name:
            use = piece.frame.data["start"]["toolUse"] | {"name": call.name}
            return piece.frame.changed(start={"toolUse": use})
        return (
            piece.frame.changed(delta={"toolUse": {"input": text}})
            if piece.frame and text
            else None
        )

    def frames(self, piece: Piece) -> Iterator[Frame]:
        frame, block = piece.frame, piece.block
        if frame is None:
            return
        if frame.name == "contentBlockStop" and block in self._begun and block not in self._indexes:
            return  # None of the block was written.
        index = None if block is None else self._indexes.setdefault(block, len(self._indexes))
        yield frame if index == frame.data.get(_INDEX) else frame.changed(**{_INDEX: index})
