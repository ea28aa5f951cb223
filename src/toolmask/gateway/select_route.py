"""POST /v1/select: a shortlist for a client that calls the model itself."""

import time
from dataclasses import replace
from typing import Any

from toolmask.core.conversation import Conversation, Message
from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.keys import key_name
from toolmask.core.record import Record
from toolmask.core.selection import Reason
from toolmask.core.shapes import expect, optional
from toolmask.core.store import Step
from toolmask.core.threads import in_thread
from toolmask.core.tool import ToolSet
from toolmask.gateway.gateway import Gateway
from toolmask.protocols.catalogs import Catalog
from toolmask.protocols.conversations import read_conversation
from toolmask.protocols.tools import tool_list
from toolmask.sessions.keys import keyed_hash

_MOST_NEW_CALLS = 8
_NEW_CATALOG_SECONDS = 2  # All tools would be no answer here.


async def select(
    gateway: Gateway, body: Json, parsed: Catalog | None, caller_key: str, record: Record
) -> Json:
    planner, session_id = gateway.planner, body.get("session_id")
    if session_id is not None and not expect(session_id, str, "session_id"):
        raise InputError("session_id is empty")

    def read() -> tuple[Conversation, list[Any], ToolSet, str, str]:
        sent, definitions = _conversation(body), tool_list(body.get("tools"))
        key = keyed_hash(caller_key, "session", session_id)
        turn = keyed_hash(caller_key, session_id, sent.request)
        return sent, definitions, gateway.catalogs.read(definitions, parsed).tools, key, turn

    sent, definitions, tools, key, turn = await in_thread(read)
    history = await planner.sessions.thin_steps(key, record) if session_id else []
    whole = _with_history(sent, history or [], turn) if session_id else sent

    live = await planner.releases.of(agent := key_name(caller_key))
    pinned = planner.rules.pinned(tools)
    timed = planner.selector(live).waiting(_NEW_CATALOG_SECONDS)
    counts = await planner.counts(agent, tools, record)
    timed.note(whole, record)
    selection = await timed.recorded(whole, definitions, tools, pinned, counts, record)
    if history is None:
        names = selection.offered
        selection = replace(selection, tools=definitions, names=names, reason=Reason.SESSION_LOST)
    record.shown, record.reason = len(selection.names), selection.reason
    selector = live.selector
    if session_id:
        # By the clock, so that two requests at once both keep their calls.
        position, version = time.time_ns() // 1000, selector.version if selector else ""
        step = Step(position, turn, tools.known(sent.calls), tuple(selection.names), version)
        earlier, writes = [each.calls for each in history or []], []
        # Only a session tells which calls are new, and so can be counted once.
        for name in (
            step.calls[-_MOST_NEW_CALLS:] if planner.learning and history is not None else ()
        ):
            assert planner.learning
            writes.append(planner.learning.counting(agent, tools, [*earlier], (name,)))
            earlier.append((name,))
        await planner.sessions.add_thin_step(key, step, writes, record)
    answer = {"tools": selection.tools, "ranking": selection.ranking, "reason": selection.reason}
    return answer | {"note": selector.note} if selector and selector.note else answer


def _conversation(body: Json) -> Conversation:
    conversation = read_conversation(body.get("messages"), body.get("system"))
    calls = [expect(c, str, "each of calls") for c in optional(body.get("calls"), list, "calls")]
    if not calls:
        return conversation
    return Conversation((*conversation.messages, Message("assistant", "", (*calls,))))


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
