"""The way of a request: read, plan, call until an answer stands, record, answer."""

import asyncio
from dataclasses import dataclass, field, replace

from toolmask.core.record import Record
from toolmask.core.store import Step
from toolmask.core.threads import in_thread
from toolmask.gateway.billing import settle
from toolmask.gateway.calling import Calls, Outcome
from toolmask.gateway.capture import Capture
from toolmask.gateway.delivery import Delivery
from toolmask.gateway.planning import Plan, Planner
from toolmask.gateway.request import Request
from toolmask.protocols.bridge import ModelCall
from toolmask.protocols.tool_sets import ToolSets


@dataclass(frozen=True, slots=True)
class Gateway:
    planner: Planner
    capture: Capture | None = None
    tool_sets: ToolSets = field(default_factory=ToolSets)

    async def answer(
        self, call: ModelCall, caller_key: str, delivery: Delivery, record: Record
    ) -> None:
        planner = self.planner
        record.model = planner.models.admitted(call.model)
        # A body with two `model` fields must not let the service choose the other one.
        call = replace(
            call, model=record.model, content=None if planner.models.allowed else call.content
        )
        request = await in_thread(lambda: Request.read(call, caller_key, self.tool_sets))
        plan = await planner.plan(request, record)
        calls = Calls(plan, planner.upstream, planner.selector, delivery, record)
        try:
            with record.timing("model"):
                outcome = await calls.until_answered()
        finally:
            settle(plan, calls.attempts, record)
        planner.note_remedies(plan, outcome.call)
        if request.tools.names:  # Before the client has the end, and can send its next request.
            await self._remember(plan, outcome, delivery.text, record)
        await delivery.finish(calls.usage, outcome.left_out)

    async def _remember(self, plan: Plan, outcome: Outcome, text: str, record: Record) -> None:
        step, duplicate = _step(plan, outcome, record), plan.state.situation.duplicate
        writes = []
        if not duplicate or _carried_on(duplicate) != _carried_on(step):
            writes.append(self.planner.sessions.add(plan.request.keys.own, step, record))
        if self.capture:
            writes.append(self.capture.add(plan.request.call, outcome.calls, text, step, record))
        await asyncio.gather(*writes)


def _step(plan: Plan, outcome: Outcome, record: Record) -> Step:
    situation, mask, same = outcome.state.situation, outcome.state.mask, plan.recalled.same
    is_masked = bool(plan.call.hint) or not situation.tools.is_whole(plan.state.mask.names)
    return Step(
        position=same.position + 1 if same else plan.request.transcript.length,
        turn=plan.request.turn,
        calls=situation.tools.known(call.name for call in outcome.calls),
        shown=mask.names,
        artifact=record.artifact or "",
        sent_at=int(situation.now),
        model=situation.model,
        reason=mask.reason,
        wanted=outcome.wanted,
        stale_thinking=outcome.call.drops_stale_thinking,
        policy=plan.policy.rules.policy,
        masked=is_masked or (situation.previous is not None and situation.previous.masked),
    )


def _carried_on(step: Step) -> tuple[object, ...]:
    """What the next step takes from this one."""
    return step.shown, step.wanted, step.policy
