"""A model call with its tool list masked."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from toolmask.core.errors import InputError, RequestError
from toolmask.core.json_data import Json
from toolmask.core.model import ModelCall, Upstream
from toolmask.core.record import Record
from toolmask.core.store import SessionStore, Step
from toolmask.formats.messages import read_conversation
from toolmask.formats.shapes import quoted
from toolmask.formats.wire import WIRE_FORMATS, WireFormat
from toolmask.gateway import selecting
from toolmask.gateway.sessions import Sessions
from toolmask.policy import Policy, decide
from toolmask.selector import Selector


@dataclass(frozen=True, slots=True)
class Gateway:
    selector: Selector
    upstream: Upstream
    store: SessionStore
    policy: Policy
    models: Sequence[str] = ()
    """Patterns of the models that may be named; any, if empty."""

    def select(self, body: Json, caller_key: str, record: Record) -> Json:
        sessions = Sessions(self.store, caller_key, record)
        return selecting.select(self.selector, body, sessions, record)

    def complete(self, call: ModelCall, caller_key: str, record: Record) -> Json:
        self._check_allowed(call.model)
        record.model, record.policy = call.model, self.policy
        wire = WIRE_FORMATS[call.wire]
        conversation, tools = wire.conversation(call.body), wire.tools(call.body)
        selection = selecting.recorded_selection(
            self.selector, conversation, tools, record, wire.chosen_tools(call.body)
        )
        mask = decide(self.policy, selection)
        record.shown, record.reason = len(mask.names), mask.reason

        body = call.body if mask.tools is None else wire.with_tools(call.body, mask.tools)
        started = time.perf_counter()
        reply = self.upstream.complete(
            replace(call, body=body, tools_vary=self.policy is not Policy.OBSERVE)
        )
        record.model_ms = selecting.milliseconds_since(started)

        if tools:
            calls = selecting.offered_only(_calls(wire, reply), selection)
            record.missed = [name for name in calls if name not in selection.names]
            sessions = Sessions(self.store, caller_key, record)
            messages = call.body["messages"]
            key = sessions.digest(call.model, tools, call.body.get("system"), messages)
            turn = sessions.digest(conversation.request)
            sessions.add(
                key, Step(len(messages), turn, calls, (*mask.names,), self.selector.version)
            )
        return reply

    def _check_allowed(self, model: str) -> None:
        # An inference profile's ARN ends in its id.
        names = model, model.rpartition("/")[2] if model.startswith("arn:") else model
        if self.models and not any(fnmatchcase(n, p) for n in names for p in self.models):
            allowed = ", ".join(self.models)
            raise RequestError(403, f"the model {quoted(model)} is not allowed here; use {allowed}")


def _calls(wire: WireFormat, reply: Json) -> list[str]:
    try:
        return read_conversation([wire.reply_message(reply)]).turn_calls
    except InputError:
        return []  # The reply is paid for, and the client may well understand it.
