"""Calls the model until an answer stands. `next_action` decides; this carries it out."""

import asyncio
import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from toolmask.core.conversation import Conversation, Message
from toolmask.core.errors import Fault, RequestError
from toolmask.core.json_data import Json, summed
from toolmask.core.messages import Call
from toolmask.core.record import Record
from toolmask.core.selection import Reason
from toolmask.core.threads import in_thread
from toolmask.core.tool import Names
from toolmask.gateway.delivery import Answer, Delivery
from toolmask.gateway.finder import Guard, finder_name
from toolmask.gateway.planning import Plan
from toolmask.gateway.timed_selector import TimedSelector
from toolmask.policy.actions import (
    Again,
    Answered,
    Failed,
    Stand,
    State,
    checks_every_call,
    next_action,
)
from toolmask.policy.rules import Policy
from toolmask.protocols.bridge import Bridge, ModelCall
from toolmask.upstreams.upstream import Route, Upstream

_MOST_NEEDS = 4
_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*")


@dataclass(frozen=True, slots=True)
class Attempt:
    """A model call that may have been billed."""

    state: State
    usage: Json = field(default_factory=dict)
    is_cut: bool = False


@dataclass(frozen=True, slots=True)
class Outcome:
    state: State
    call: ModelCall
    calls: Sequence[Call]
    """Those that the client gets."""
    left_out: Sequence[Call]
    wanted: Names


class Calls:
    """Those of one request."""

    def __init__(
        self,
        plan: Plan,
        upstream: Upstream,
        selector: TimedSelector,
        delivery: Delivery,
        record: Record,
    ) -> None:
        self._plan, self._upstream, self._selector = plan, upstream, selector
        self._delivery, self._record = delivery, record
        self.attempts: list[Attempt] = []

    @property
    def usage(self) -> Json:
        total: Json = {}
        for attempt in self.attempts:
            total = summed(total, attempt.usage)
        return total

    async def until_answered(self) -> Outcome:
        plan, state = self._plan, self._plan.state
        self._record.first_list = state.mask.names
        while True:
            call = self._call(state)
            route = self._upstream.route(call)
            bridge, guard = await in_thread(partial(self._prepared, state, call, route))
            try:
                answer = await self._attempt(state, bridge, route, guard)
            except RequestError as error:
                failed = self._failed(state, error, error.fault in self._curable(bridge, route))
                action = next_action(plan.policy, state, failed)
                if not isinstance(action, Again):
                    raise
            else:
                refused = await self._refused(state, answer, guard)
                action = next_action(
                    plan.policy, state, await self._answered(state, answer, refused, guard)
                )
                if isinstance(action, Stand):
                    kept = [made for made in answer.calls if made not in refused]
                    return Outcome(state, call, kept, refused, action.wanted)
                if not isinstance(action, Again):
                    message = f"the model's arguments for {refused[0].name} do not fit its schema"
                    raise RequestError(424, message)
            state = action.state
            await asyncio.sleep(action.wait)

    def _call(self, state: State) -> ModelCall:
        """With the remedies that have been tried."""
        call, situation = self._plan.call, state.situation
        previous = situation.previous
        is_changed = previous.shown != state.mask.names if previous else situation.store_failed
        is_voided = (
            situation.bound_thinking and call.profile.binds_thinking and (is_changed or call.hint)
        )
        if (is_voided or Fault.STALE_THINKING in state.avoided) and not call.drops_stale_thinking:
            call, self._record.thinking_dropped = replace(call, drops_stale_thinking=True), True
        return replace(call, avoided=call.avoided | state.avoided)

    def _prepared(self, state: State, call: ModelCall, route: Route) -> tuple[Bridge, Guard]:
        plan, mask, tools = self._plan, state.mask, state.situation.tools
        is_whole = tools.is_whole(mask.names)
        finder = finder_name(tools) if state.may_repeat and not is_whole else None
        is_as_sent = not tools.names or (is_whole and not plan.policy.trims_definitions)
        bridge = Bridge(
            call, route.protocol, None if is_as_sent else plan.request.body_showing(mask, finder)
        )
        checked = bridge.unenforced.intersection(tools.names)
        checked |= set(tools.names).difference(mask.names) if finder else set()
        return bridge, Guard(
            tools, finder, checked, checks_every_call(plan.policy, state), plan.request.wants_json
        )

    def _curable(self, bridge: Bridge, route: Route) -> set[Fault]:
        curable = bridge.curable | (
            {Fault.NO_ROUTE} if route is not self._upstream.routes[0] else set()
        )
        is_ours = self._plan.request.tools.names and not bridge.call.drops_stale_thinking
        return curable | {Fault.STALE_THINKING} if is_ours else curable

    async def _attempt(self, state: State, bridge: Bridge, route: Route, guard: Guard) -> Answer:
        record, mask = self._record, state.mask
        record.shown = (
            len(mask.names) if state.situation.tools.names else self._plan.request.offered
        )
        record.reason, record.model_calls, record.dropped_fields = (
            mask.reason,
            state.calls + 1,
            bridge.dropped,
        )
        record.recoveries, record.malformed_call = (
            state.recoveries or None,
            state.has_retried_malformed or None,
        )
        self._delivery.begin(guard)
        self.attempts.append(Attempt(state, is_cut=True))
        try:
            async with self._upstream.open(bridge, route) as answering:
                record.passed_headers = answering.headers
                answer = await self._delivery.receive(answering)
        except RequestError as error:
            if not (error.may_be_billed or self._delivery.has_spoken):
                self.attempts.pop()
            raise
        self.attempts[-1] = Attempt(state, answer.usage)
        return answer

    def _failed(self, state: State, error: RequestError, is_curable: bool) -> Answered | Failed:
        if error.fault is Fault.MALFORMED_CALL and checks_every_call(self._plan.policy, state):
            return Answered(is_malformed=True)
        try:
            retry_after = float(error.headers.get("retry-after") or 0)
        except ValueError:  # A date, which the client can weigh for itself.
            retry_after = math.inf
        return Failed(
            error.fault, is_curable, self._delivery.has_spoken, retry_after, random.uniform(0.5, 1)
        )

    async def _refused(self, state: State, answer: Answer, guard: Guard) -> list[Call]:
        self._note_misses(state, state.situation.tools.known(call.name for call in answer.calls))
        is_cut = answer.stop in ("length", "context", "filtered")  # Another try would be cut too.
        suspects = [call for call in answer.calls if guard.suspects(call.name)]
        suspects = [call for call in suspects if not is_cut or call.name == guard.finder]
        if not suspects:
            return []
        return await in_thread(lambda: [call for call in suspects if guard.refuses(call)])

    async def _answered(
        self, state: State, answer: Answer, refused: Sequence[Call], guard: Guard
    ) -> Answered:
        is_malformed = False
        if guard.checks_all and not refused:
            is_missing, text = (
                not answer.calls and self._plan.request.forces_call,
                self._delivery.text,
            )
            is_malformed = answer.stop == "malformed" or is_missing
            is_malformed = is_malformed or await in_thread(
                lambda: guard.is_malformed(answer.calls, text)
            )
        found = await self._found(state, refused, guard)
        return Answered(tuple(call.name for call in refused), found, answer.is_final, is_malformed)

    def _note_misses(self, state: State, names: Names) -> None:
        shortlist, record = set(state.situation.selection.names), self._record
        missed = [name for name in names if name not in shortlist]
        record.missed += [name for name in missed if name not in record.missed]
        if hidden := sum(name not in state.mask.names for name in names):
            record.hidden_calls = (record.hidden_calls or 0) + hidden
        # Only where the policy had no say is a miss rate a fair one.
        if names and (record.policy is Policy.OBSERVE or state.mask.reason is Reason.CONTROL):
            record.unmasked_calls, record.unmasked_misses = len(names), len(missed)

    async def _found(self, state: State, refused: Sequence[Call], guard: Guard) -> Names:
        """The tools that the model reached for, then the best hidden ones for each need."""
        request, shown = self._plan.request, set(state.mask.names)
        found = list(request.tools.known(call.name for call in refused))
        for need in guard.needs(refused)[:_MOST_NEEDS]:
            self._record.searches = (self._record.searches or 0) + 1
            found += [word for word in _NAME.findall(need) if word in state.mask.index]
            asked = Conversation((Message("user", need.strip()),))
            search = await self._selector.select(asked, request.definitions, request.tools)
            ranked = [*search.called_for, *(name for name, _ in search.ranking)]
            hidden = [name for name in dict.fromkeys(ranked) if name not in shown]
            found += self._plan.policy.search_results(search, hidden)
        return tuple(found)
