"""Responses events, as pieces that can be held and spliced."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from toolmask.core.json_data import Json
from toolmask.core.messages import Call, Frame
from toolmask.protocols.aliases import qualified
from toolmask.protocols.codec import Kind, Piece, Splicer
from toolmask.protocols.responses.replies import (
    ADDED,
    CALL_DELTAS,
    DONE,
    LAST,
    TEXT_DELTA,
    decode_stop,
)
from toolmask.protocols.responses.requests import CALLS, decode_call, with_call
from toolmask.protocols.signatures import CarriedReasoning

_KINDS: dict[object, Kind] = {"reasoning": "reasoning"}


class ResponsesSplicer(Splicer):
    def __init__(self, body: Json) -> None:
        self._kinds: dict[Hashable, Kind] = {}
        self._has_arguments: set[Hashable] = set()
        self._indexes: dict[Hashable, int] = {}
        self._texts: dict[tuple[Hashable, object], list[str]] = defaultdict(list)
        self._is_trimmed: set[Hashable] = set()
        self._output: list[Json] = []
        self._sequence: int | None = None
        self._is_spliced = False
        self._carried = CarriedReasoning()

    def begin(self, is_guarded: bool) -> None:
        super().begin(is_guarded)
        self._is_spliced |= self._sequence is not None

    def pieces(self, frame: Frame) -> Iterator[Piece]:
        data, kind = frame.data, frame.data.get("type")
        block = (self.attempt, data["output_index"]) if "output_index" in data else None
        self.latest_id = (data.get("response") or {}).get("id") or self.latest_id
        if kind in LAST:
            reply = data["response"]
            # OpenAI encrypts the reasoning anew here, and a client may keep either form.
            signature = next(filter(None, map(_encrypted, reversed(reply.get("output") or []))), "")
            stop, usage = decode_stop(reply, False), reply.get("usage")
            yield Piece("ending", frame, stop=stop, usage=usage, signature=signature)
        elif block is None:
            yield Piece("ping" if kind == "keepalive" else "opening", frame)
        elif kind in (ADDED, DONE) and data["item"].get("type") in CALLS:
            call, self._kinds[block] = decode_call(data["item"], "item"), "call"
            text = call.arguments if kind == DONE and block not in self._has_arguments else ""
            yield Piece("call", frame, block, text, qualified(call.namespace, call.name), call.id)
        elif kind in CALL_DELTAS:
            self._has_arguments.add(block)
            yield Piece("call", frame, block, data["delta"])
        elif kind == TEXT_DELTA and data["delta"]:
            yield Piece("text", frame, block, data["delta"])
        else:
            if kind == ADDED:
                self._kinds[block] = _KINDS.get(data["item"].get("type"), "other")
            signature = _encrypted(data["item"]) if kind == DONE else ""
            yield Piece(self._kinds.get(block, "other"), frame, block, signature=signature)

    def leave_out(self, piece: Piece) -> None:
        self._is_spliced = True
        self._carried.take(piece.call_id)

    def with_text(self, piece: Piece, text: str) -> Piece:
        self._is_trimmed.add(piece.block)
        return replace(
            piece,
            frame=piece.frame.changed(delta=text) if piece.frame and text else None,
            text=text,
        )

    def with_call(self, piece: Piece, call: Call, text: str) -> Frame | None:
        self._is_spliced = True
        if not (frame := piece.frame):
            return None
        if "item" in frame.data:
            whole = call if frame.data["type"] == DONE else replace(call, arguments="")
            return frame.changed(item=with_call(frame.data["item"], whole))
        if "delta" in frame.data:
            return frame.changed(delta=text) if text else None
        fields = {"name": call.name, "arguments": call.arguments}
        return frame.changed(**{key: fields[key] for key in fields.keys() & frame.data.keys()})

    def with_usage(self, piece: Piece, usage: Json) -> Piece:
        frame = piece.frame
        return replace(
            piece, frame=frame and frame.changed(response=frame.data["response"] | {"usage": usage})
        )

    def frames(self, piece: Piece) -> Iterator[Frame]:
        if (frame := piece.frame) is None:
            return
        data, block = frame.data, piece.block
        changes = self._as_written(data, block) if block in self._is_trimmed else {}
        if piece.call_id and (call_id := self._carried.onto(piece.call_id)) != piece.call_id:
            changes["item"] = data["item"] | {"call_id": call_id}
        if piece.kind == "text":
            self._texts[block, data.get("content_index")].append(piece.text)
        if block is not None:
            index = self._indexes.setdefault(block, len(self._indexes))
            changes |= {"output_index": index} if self._is_spliced else {}
        if data.get("type") == DONE:
            self._output.append((data | changes)["item"])
        elif "response" in data:  # SDKs refuse a stream whose id changes.
            self.shown_id = self.shown_id or data["response"].get("id", "")
            output = {"output": self._output} if data.get("type") in LAST else {}
            changes |= (
                {"response": data["response"] | output | {"id": self.shown_id}}
                if self._is_spliced
                else {}
            )
        self._sequence = 0 if self._sequence is None else self._sequence + 1
        if self._is_spliced and "sequence_number" in data:
            changes["sequence_number"] = self._sequence
        yield frame.changed(**changes) if changes else frame

    def _as_written(self, data: Json, block: Hashable) -> Json:
        """The events that close a message repeat its text."""

        def written(part: Json, index: object) -> Json:
            return part | {"text": "".join(self._texts[block, index])} if "text" in part else part

        if "item" in data:
            content = [written(part, i) for i, part in enumerate(data["item"].get("content") or [])]
            return {"item": data["item"] | {"content": content}}
        if "part" in data:
            return {"part": written(data["part"], data.get("content_index"))}
        return written({"text": ""}, data.get("content_index")) if "text" in data else {}


def _encrypted(item: Json) -> str:
    return str(item.get("encrypted_content") or "") if item.get("type") == "reasoning" else ""
