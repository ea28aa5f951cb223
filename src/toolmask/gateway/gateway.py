"""A model call with its tool list masked."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from toolmask.core.json_data import compact_json
from toolmask.core.model import CacheDepth, ModelCall, Upstream
from toolmask.core.profile import ModelProfile
from toolmask.core.record import Record
from toolmask.core.selection import Reason, Selection
from toolmask.core.store import Step
from toolmask.core.tokens import small_model_tokens
from toolmask.core.tool import Names
from toolmask.formats.tool_sets import ToolSets
from toolmask.gateway.billing import settle
from toolmask.gateway.capture import Capture
from toolmask.gateway.delivery import Delivery
from toolmask.gateway.exchange import Exchange
from toolmask.gateway.finder import FINDER
from toolmask.gateway.live import Live
from toolmask.gateway.models import Models
from toolmask.gateway.request import Request
from toolmask.gateway.selecting import Selecting
from toolmask.gateway.sessions import Recalled, Sessions
from toolmask.gateway.window import window
from toolmask.policy import edge
from toolmask.policy.account import Account
from toolmask.policy.hints import Demonstrations, hint
from toolmask.policy.masks import first_mask
from toolmask.policy.routing import Routing
from toolmask.policy.rules import Encoding, Policy, Rules
from toolmask.policy.situation import Mask, Situation

_ACCOUNTS = 256


@dataclass(frozen=True, slots=True)
class Gateway:
    live: Live
    selecting: Selecting
    upstream: Upstream
    sessions: Sessions
    rules: Rules
    demonstrations: Demonstrations
    routing: Routing | None
    models: Models
    capture: Capture | None
    clock: Callable[[], float]
    tool_sets: ToolSets = field(default_factory=ToolSets)
    _accounts: LRUCache[tuple[str, str], Account] = field(
        default_factory=lambda: LRUCache(_ACCOUNTS)
    )

    async def answer(
        self, call: ModelCall, caller_key: str, delivery: Delivery, record: Record
    ) -> None:
        self.models.check(call.model)
        record.model = call.model
        request = await asyncio.to_thread(Request.read, call, caller_key, self.tool_sets)
        await self.live.refresh()
        step, recalled = await self._situation(request, record)
        rules = replace(self.rules, policy=self._policy(step))
        record.model, record.policy = step.model, rules.policy
        if rules.is_edge:
            step = await self._within_window(request, step)
        terms = request.terms(self.models.profile(step.model))
        account = self._accounts.setdefault((step.model, step.tools.digest), Account())
        exchange = self._exchange(request, step, rules, account, terms, record)
        try:
            with record.timing("model"):
                await exchange.run(delivery)
        finally:
            settle(exchange, account, terms)
        if step.tools.names:
            await self._remember(exchange, recalled, delivery)
        await delivery.finish(exchange.usage, exchange.left_out)

    @property
    def policy(self) -> Policy:
        return Policy(self.live.release.policy or self.rules.policy)

    def _policy(self, step: Situation) -> Policy:
        """During a rollout a conversation stays on the side where it began."""
        share, known = self.live.release.share, step.previous or step.twin
        if 0 < share < 1 and known:
            return Policy.OBSERVE if known.policy == Policy.OBSERVE else self.policy
        return self.policy if share >= 1 or random.random() < share else Policy.OBSERVE

    async def _situation(self, request: Request, record: Record) -> tuple[Situation, Recalled]:
        body, tools, conversation = request.call.body, request.tools, request.conversation
        # A caller's own find_tools is how its model reaches for more, so it is never hidden.
        chosen = request.wire.chosen_tools(body)
        required = tools.in_order(chosen, self.rules.pinned(tools), [FINDER])
        selected = self.selecting.recorded(
            conversation, request.definitions, tools, required, record
        )
        if tools.names:
            remembered = self.sessions.recall(request.keys, conversation, record)
            selection, recalled = await asyncio.gather(selected, remembered)
        else:
            selection, recalled = await selected, Recalled()

        has_thinking = request.wire.has_signed_thinking(body)
        model = self._model(request, selection, recalled.previous, has_thinking)
        profile, now = self.models.profile(model), self.clock()
        same = recalled.same
        is_twin = same and now - same.sent_at < profile.cache_seconds and same.model == model
        return Situation(
            tools=tools,
            selection=selection,
            prompt=request.prompt,
            model=model,
            now=now,
            required=required,
            previous=recalled.previous,
            twin=same if is_twin else None,
            store_failed=recalled.failed,
            bound_thinking=has_thinking and profile.binds_thinking is not False,
            draw=random.random(),
            last_call=next(reversed(conversation.calls), None),
            last_call_failed=conversation.last_call_failed,
        ), recalled

    async def _within_window(self, request: Request, step: Situation) -> Situation:
        call = replace(request.call, model=step.model, alias=self.models.alias(step.model))
        limit, cuts_at = self.rules.max_context_tokens, await self.upstream.cuts_at(call)
        room = await asyncio.to_thread(window, request, limit, cuts_at)
        pointed_out = self._hint(self.rules.encoding, step, step.tools.names)
        taken = small_model_tokens(compact_json(pointed_out))
        return replace(step, window=replace(room, room=room.room - taken))

    def _hint(self, encoding: Encoding, step: Situation, shown: Names) -> str:
        if step.window:
            shown = tuple(name for name in edge.likely(self.rules, step) if name in shown)
        return hint(encoding, step.selection, shown, self.demonstrations)

    def _model(
        self, request: Request, selection: Selection, previous: Step | None, has_thinking: bool
    ) -> str:
        named = request.call.model
        if not self.routing or not request.tools.names:
            return named
        if has_thinking:  # Another model could not go on from it.
            return previous.model if previous else named
        routed = self.routing.model(selection)
        is_able = self.models.profile(routed).forced_choice
        return routed if is_able or not request.wire.forces_call(request.call.body) else named

    def _exchange(
        self,
        request: Request,
        step: Situation,
        rules: Rules,
        account: Account,
        terms: ModelProfile,
        record: Record,
    ) -> Exchange:
        previous, is_repeatable = step.previous, True
        if request.call.body.get("n") in (None, 1):
            mask = first_mask(rules, step, account, terms)
        else:  # One miss among the choices could not be repeated alone.
            mask = Mask(step.tools.names, Reason.SEVERAL_CHOICES)
            if step.window:
                mask, is_repeatable = edge.fitted(rules, step, mask), False
        caches = rules.policy is Policy.CHEAPEST and bool(step.tools.names)
        is_plain = rules.policy is Policy.OBSERVE or mask.reason is Reason.CONTROL
        encoding = Encoding.NONE if is_plain else rules.encoding
        call = replace(
            request.call,
            model=step.model,
            alias=self.models.alias(step.model),
            profile=terms,
            cache=account.cache_depth(step, terms) if caches else CacheDepth.NONE,
            hint=self._hint(encoding, step, mask.names),
            drop_stale_thinking=previous is not None and previous.stale_thinking,
        )
        return Exchange(
            request, call, step, mask, rules, self.upstream, self.selecting, record, is_repeatable
        )

    async def _remember(self, exchange: Exchange, recalled: Recalled, delivery: Delivery) -> None:
        request, twin, same = exchange.request, exchange.step.twin, recalled.same
        position = same.position + 1 if same else len(request.call.body["messages"])
        step, writes = exchange.as_step(position), []
        if not twin or _course(twin) != _course(step):
            writes.append(self.sessions.add(request.keys.own, step, exchange.record))
        if self.capture:
            writes.append(self.capture.add(exchange, step, delivery.text))
        await asyncio.gather(*writes)


def _course(step: Step) -> tuple[object, ...]:
    """What the next step takes from this one."""
    return step.shown, step.wanted, step.policy
