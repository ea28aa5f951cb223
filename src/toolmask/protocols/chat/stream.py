"""Chat Completions chunks, as pieces that can be held and spliced."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from toolmask.core.json_data import Json
from toolmask.core.messages import Call, Frame
from toolmask.protocols.chat.replies import DONE, CallNumbers, decode_stop, fragment_fields
from toolmask.protocols.chat.requests import REASONING_FIELDS
from toolmask.protocols.codec import Kind, Piece, Splicer
from toolmask.protocols.signatures import CarriedReasoning

_REASONING = (*REASONING_FIELDS, "reasoning_details")


class ChatSplicer(Splicer):
    def __init__(self, body: Json) -> None:
        self._has_several_choices = body.get("n") not in (None, 1)
        self._numbers, self._may_split = CallNumbers(), False
        self._indexes: dict[Hashable, int] = {}
        self._id: object = None
        self._opened_in = 0
        self._carried = CarriedReasoning()

    def begin(self, is_guarded: bool) -> None:
        super().begin(is_guarded)
        self._numbers, self._may_split = CallNumbers(), is_guarded or bool(self._opened_in)

    def pieces(self, frame: Frame) -> Iterator[Piece]:
        choices, usage = frame.data.get("choices") or [], frame.data.get("usage") or None
        if frame.text == DONE.text:  # It is written once the request has been recorded.
            yield Piece("ending", None, stop="end")
        elif not choices:
            yield Piece("ending" if usage else "opening", frame, usage=usage)
        elif self._has_several_choices:  # Such a request is never repeated.
            is_last = any(choice.get("finish_reason") for choice in choices)
            yield Piece("other", frame, stop="end" if is_last else None, usage=usage)
        else:
            yield from self._of_choice(frame, choices[0], usage)

    def _of_choice(self, frame: Frame, choice: Json, usage: Json | None) -> Iterator[Piece]:
        delta, finish = choice.get("delta") or {}, choice.get("finish_reason")
        parts = [*self._parts(delta)]
        if finish:
            parts.append((Piece("ending", None, stop=decode_stop(finish, False), usage=usage), {}))
        if not parts:
            kind: Kind = "opening" if {key for key in delta if delta[key]} <= {"role"} else "other"
            yield Piece(kind, frame, usage=usage)
            return
        calls = [(p.block, own["tool_calls"][0]) for p, own in parts if p.kind == "call"]
        is_numbered = all(block == (self.attempt, call.get("index")) for block, call in calls)
        if len(parts) == 1 or (is_numbered and not self._may_split):
            yield from (piece for piece, _ in parts[:-1])
            yield replace(parts[-1][0], frame=frame)
            return
        rest = {k: v for k, v in delta.items() if k not in ("content", "tool_calls", *_REASONING)}
        for piece, own in parts:
            is_last = piece.kind == "ending"
            kept = {k: v for k, v in choice.items() if k != "logprobs" or piece.kind == "text"}
            kept |= {"delta": rest | own, "finish_reason": finish if is_last else None}
            chunk = {k: v for k, v in frame.data.items() if k != "usage" or is_last}
            yield replace(piece, frame=Frame(frame.name, chunk | {"choices": [kept]}))
            rest = {}

    def _parts(self, delta: Json) -> Iterator[tuple[Piece, Json]]:
        if reasoning := {name: delta[name] for name in _REASONING if delta.get(name)}:
            yield Piece("reasoning", None), reasoning
        if content := delta.get("content"):
            piece = (
                Piece("text", None, text=content)
                if isinstance(content, str)
                else Piece("other", None)
            )
            yield piece, {"content": content}
        for fragment in delta.get("tool_calls") or []:
            name, arguments = fragment_fields(fragment)
            block = self.attempt, self._numbers.of(fragment)
            yield (
                Piece("call", None, block, arguments, name, fragment.get("id") or ""),
                {"tool_calls": [fragment]},
            )

    def is_only_usage(self, frame: Frame) -> bool:
        return bool(frame.data.get("usage")) and not frame.data.get("choices")

    def with_text(self, piece: Piece, text: str) -> Piece:
        frame = _with_delta(piece.frame, content=text) if piece.frame and text else None
        return replace(piece, frame=frame, text=text)

    def with_call(self, piece: Piece, call: Call, text: str) -> Frame | None:
        if not (piece.frame and (text or piece.name or piece.call_id or not piece.text)):
            return None
        (fragment,) = piece.frame.data["choices"][0]["delta"]["tool_calls"]
        function = ({"name": call.name} if piece.name else {}) | {"arguments": text}
        return _with_delta(piece.frame, tool_calls=[fragment | {"function": function}])

    def leave_out(self, piece: Piece) -> None:
        self._carried.take(piece.call_id)

    def frames(self, piece: Piece) -> Iterator[Frame]:
        index = self._indexes.setdefault(piece.block, len(self._indexes)) if piece.block else None
        if (frame := piece.frame) is None:
            return
        if index is not None:
            *others, fragment = frame.data["choices"][0]["delta"]["tool_calls"]
            written = fragment | {"index": index}
            written |= {"id": self._carried.onto(piece.call_id)} if piece.call_id else {}
            if written != fragment:
                frame = _with_delta(frame, tool_calls=[*others, written])
        self._opened_in = self._opened_in or self.attempt
        self._id = self._id or frame.data.get("id")
        yield frame.changed(id=self._id) if self._id and self.attempt > self._opened_in else frame


def _with_delta(frame: Frame, **fields: object) -> Frame:
    choice = frame.data["choices"][0]
    return frame.changed(choices=[choice | {"delta": choice["delta"] | fields}])
