"""POST /v1/select: a shortlist for a client that calls the model itself."""

import time
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

from toolmask.core.conversation import Conversation, Message
from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.record import Record
from toolmask.core.selection import Reason, Selection
from toolmask.core.store import Step
from toolmask.formats.messages import read_conversation
from toolmask.formats.shapes import expect, optional
from toolmask.formats.tools import tool_list
from toolmask.gateway.sessions import Sessions
from toolmask.selector import Selector


def recorded_selection(
    selector: Selector,
    conversation: Conversation,
    tools: Any,
    record: Record,
    always: Collection[str] = (),
) -> Selection:
    started = time.perf_counter()
    selection = selector.select(conversation, tools, always=always)
    record.select_ms = milliseconds_since(started)
    record.offered, record.shortlisted = len(selection.offered), len(selection.names)
    record.tokens_offered = selection.tokens_offered
    record.tokens_shortlisted = selection.tokens_shown
    record.recommender_input_tokens = selection.usage.input_tokens or None
    record.recommender_output_tokens = selection.usage.output_tokens or None
    return selection


def milliseconds_since(started: float) -> float:
    return round((time.perf_counter() - started) * 1000, 1)


def offered_only(calls: Iterable[str], selection: Selection) -> tuple[str, ...]:
    """A name that is no tool's could be any text, and text is never stored."""
    offered = set(selection.offered)
    return tuple(name for name in calls if name in offered)


def select(selector: Selector, body: Json, sessions: Sessions, record: Record) -> Json:
    conversation = read_conversation(body.get("messages"), body.get("system"))
    tools = tool_list(body.get("tools"))
    calls = [expect(c, str, "each of calls") for c in optional(body.get("calls"), list, "calls")]
    if calls:
        conversation = Conversation((*conversation.messages, Message("assistant", "", (*calls,))))
    if body.get("session_id") is None:
        selection = recorded_selection(selector, conversation, tools, record)
    elif session_id := expect(body["session_id"], str, "session_id"):
        selection = _select_in_session(selector, conversation, tools, session_id, sessions, record)
    else:
        raise InputError("session_id is empty")
    record.shown, record.reason = len(selection.names), selection.reason
    answer = {"tools": selection.tools, "ranking": selection.ranking, "reason": selection.reason}
    return answer | {"note": selector.note} if selector.note else answer


def _select_in_session(
    selector: Selector,
    sent: Conversation,
    tools: list[Any],
    session_id: str,
    sessions: Sessions,
    record: Record,
) -> Selection:
    key, turn = sessions.digest("session", session_id), sessions.digest(session_id, sent.request)
    history = sessions.steps(key)
    whole = _with_history(sent, history or [], turn)
    selection = recorded_selection(selector, whole, tools, record)
    if history is None:
        selection = replace(
            selection,
            tools=tools,
            names=selection.offered,
            tokens_shown=selection.tokens_offered,
            reason=Reason.SESSION_LOST,
        )
    calls = offered_only(sent.calls, selection)
    # By the clock, so that two requests at once both keep their calls.
    position = time.time_ns() // 1000
    sessions.add(key, Step(position, turn, calls, tuple(selection.names), selector.version))
    return selection


def _with_history(sent: Conversation, history: list[Step], turn: str) -> Conversation:
    """The stored calls of this turn go after the user's request; the rest go before it."""
    first = len(history)
    while first and history[first - 1].turn == turn:
        first -= 1
    earlier, this_turn = (
        Message("assistant", calls=tuple(name for step in steps for name in step.calls))
        for steps in (history[:first], history[first:])
    )
    split = sent.turn_start + 1
    return Conversation((earlier, *sent.messages[:split], this_turn, *sent.messages[split:]))
