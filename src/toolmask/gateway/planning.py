"""From a request to the plan for its first model call."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cachetools import LRUCache, TTLCache

from toolmask.core.errors import Fault
from toolmask.core.json_data import compact_json
from toolmask.core.layout import Carrier, Layout
from toolmask.core.model import CacheDepth
from toolmask.core.profile import ModelProfile
from toolmask.core.record import Record
from toolmask.core.selection import Reason, Selection
from toolmask.core.store import Step
from toolmask.core.threads import in_thread
from toolmask.core.tokens import small_model_tokens
from toolmask.core.tool import Names, ToolSet
from toolmask.gateway.budgets import Budgets
from toolmask.gateway.learning import Learning
from toolmask.gateway.live import LiveRelease, LiveReleases
from toolmask.gateway.models import Models
from toolmask.gateway.request import Request
from toolmask.gateway.suspensions import Suspensions
from toolmask.gateway.timed_selector import TimedSelector
from toolmask.gateway.window import window
from toolmask.policy.account import Account
from toolmask.policy.actions import State
from toolmask.policy.base import MaskPolicy
from toolmask.policy.hints import Demonstrations, hint
from toolmask.policy.policies import policy_for
from toolmask.policy.routing import Routing
from toolmask.policy.rules import Policy, Rules
from toolmask.policy.situation import FINDER, Mask, Situation
from toolmask.protocols.bridge import ModelCall
from toolmask.selection.counts import Counts
from toolmask.sessions.store import Recalled, Sessions
from toolmask.upstreams.upstream import Upstream

_ACCOUNTS = 1024
_QUIRKS, _QUIRK_SECONDS = 4096, 3600


@dataclass(frozen=True, slots=True)
class Plan:
    request: Request
    policy: MaskPolicy
    state: State
    call: ModelCall
    """As it goes to the model, but for the tools."""
    account: Account
    recalled: Recalled
    live: LiveRelease
    counts: Counts | None


@dataclass(frozen=True, slots=True)
class Planner:
    rules: Rules
    releases: LiveReleases
    selector: Callable[[LiveRelease], TimedSelector]
    budgets: Budgets | None
    sessions: Sessions
    learning: Learning | None
    models: Models
    upstream: Upstream
    demonstrations: Demonstrations
    routing: Routing | None
    clock: Callable[[], float]
    suspensions: Suspensions
    _accounts: LRUCache[tuple[str, str, str], Account] = field(
        default_factory=lambda: LRUCache(_ACCOUNTS)
    )
    _quirks: TTLCache[tuple[str, str], frozenset[Fault]] = field(
        default_factory=lambda: TTLCache(_QUIRKS, _QUIRK_SECONDS)
    )
    """For each caller apart, since a request can bring a refusal about."""

    def policy(self, live: LiveRelease) -> Policy:
        """The one in force."""
        return Policy(live.release.policy or self.rules.policy)

    async def admit(self, agent: str, named: str, record: Record) -> tuple[LiveRelease, str]:
        """With the model's id here. Raises unless the agent may call it, and has money left."""
        live = await self.releases.of(agent)
        record.model = model = self.models.admitted(named, live.release.models)
        if self.budgets:
            await self.budgets.check(agent, live.release.limit, record)
        return live, model

    async def plan(
        self, request: Request, live: LiveRelease, record: Record, *, is_counted: bool = False
    ) -> Plan:
        """A request that `is_counted` will not be sent, so it takes no part in the control."""
        tools, recalled = request.tools, await self._recalled(request, record)
        counts = await self.counts(request.agent, tools, record)
        self.selector(live).note(request.conversation, record)
        ranked = partial(self._ranked, request, live, counts, record)
        is_ranked = self.routing is not None
        usual = counts.front if counts else ()
        selection = (
            await ranked()
            if is_ranked
            else Selection.unranked(request.definitions, tools, Reason.ALL_CHEAPER, usual)
        )
        situation = await self._situation(request, live, recalled, selection)
        situation = replace(situation, draw=1 if is_counted else random.random())
        policy = policy_for(self.rules, self._policy(situation, live))
        account = self._account(request.caller_key, situation)
        if not is_ranked and policy.needs_ranking(situation, account):
            situation = replace(situation, selection=await ranked())
        record.model, record.policy = situation.model, policy.rules.policy
        if not situation.profile.is_known:
            record.no_profile = True
            self.models.report_unknown(situation.model)
        if policy.needs_window:
            situation = await self._within_window(request, policy, situation)
        mask = policy.first(situation, account)
        mask = Mask((), request.left_alone) if request.left_alone else mask
        record.offered = request.offered
        caches = (policy.places_cache_points or mask.layout) and bool(situation.tools.names)
        is_plain = policy.rules.policy.shows_all or mask.reason is Reason.CONTROL or mask.layout
        call = request.call
        if (session := recalled.session) and request.continues not in ("", session.step.answer_id):
            call = replace(
                call,
                body=call.protocol.continuing(call.body, session.step.answer_id),
                content=None,
            )
        call = replace(
            call,
            model=situation.model,
            alias=self.models.alias(situation.model),
            profile=situation.profile,
            cache=account.cache_depth(situation) if caches else CacheDepth.NONE,
            hint="" if is_plain else self._hint(policy, situation, mask.names),
            drops_stale_thinking=situation.previous is not None
            and situation.previous.stale_thinking
            and situation.profile.binds_thinking is not False,
            avoided=self._quirks.get((request.caller_key, situation.model), frozenset()),
        )
        state = State(situation, mask, not request.has_several_choices)
        return Plan(request, policy, state, call, account, recalled, live, counts)

    async def afresh(self, plan: Plan, state: State, record: Record) -> tuple[Plan, State]:
        """Starts hiding after the service has refused reasoning, if none of it can be valid."""
        situation = replace(state.situation, bound_thinking=False)
        is_void = not situation.previous or plan.recalled.is_trimmed
        if not (is_void and plan.policy.opens(situation, plan.account)):
            return plan, state
        selection = await self._ranked(plan.request, plan.live, plan.counts, record)
        situation = replace(situation, selection=selection)
        if not (mask := plan.policy.first(situation, plan.account)).layout:
            return plan, state
        state = replace(state, situation=situation, mask=mask)
        return replace(plan, state=state), state

    async def _recalled(self, request: Request, record: Record) -> Recalled:
        if not (history := request.history):
            return Recalled()
        recalled = await self.sessions.recall(history, request.earlier_steps, record)
        # The turns that a client keeps after a summary were signed for the prompt with our loads.
        # It may ask for the summary after their first answer, or before.
        if request.asks_for_summary or (recalled.same and not recalled.same.step.calls):
            loads = await self.sessions.loaded_before(history, record)
            return replace(recalled, loaded_before=loads)
        return recalled

    def _required(self, request: Request) -> Names:
        """A caller's own find_tools is how its model reaches for more, so it is never hidden."""
        return request.tools.in_order(request.chosen, self.rules.pinned(request.tools), [FINDER])

    async def _ranked(
        self, request: Request, live: LiveRelease, counts: Counts | None, record: Record
    ) -> Selection:
        offered = request.definitions, request.tools, self._required(request)
        return await self.selector(live).recorded(request.conversation, *offered, counts, record)

    def _account(self, caller_key: str, situation: Situation) -> Account:
        key = caller_key, situation.model, situation.tools.digest
        return self._accounts.get(key) or self._accounts.setdefault(key, Account())

    def note_remedies(self, plan: Plan, answered: ModelCall) -> None:
        """So that the next request need not be refused first."""
        if (
            lasting := answered.avoided - {Fault.CACHE_POINTS, Fault.STALE_THINKING}
        ) != plan.call.avoided:
            self._quirks[plan.request.caller_key, answered.model] = lasting

    def _policy(self, situation: Situation, live: LiveRelease) -> Policy:
        """During a rollout a conversation stays on the side where it began."""
        share, known = live.release.share, situation.previous or situation.duplicate
        if 0 < share < 1 and known:
            is_under_it = known.policy not in (Policy.CACHE, Policy.OBSERVE)
        else:
            is_under_it = share >= 1 or random.random() < share
        return self.policy(live) if is_under_it else Policy.CACHE

    async def counts(self, agent: str, tools: ToolSet, record: Record) -> Counts | None:
        return await self.learning.counts(agent, tools, record) if self.learning else None

    async def _situation(
        self, request: Request, live: LiveRelease, recalled: Recalled, selection: Selection
    ) -> Situation:
        tools, conversation = request.tools, request.conversation
        session, history = recalled.session, request.history
        previous = session.step if session else None
        if previous and recalled.is_edited:  # As if long ago: it is no longer in the cache.
            previous = replace(previous, sent_at=0)
        model = await self._model(request, selection, previous)
        model = model if self.models.allows(model, live.release.models) else request.call.model
        profile, now = await self._profile(request, model), self.clock()
        same = recalled.same.step if recalled.same else None
        is_duplicate = same and now - same.sent_at < profile.cache_seconds and same.model == model
        is_bound = profile.binds_thinking is not False or bool(session and session.is_bound)
        bound_thinking = request.has_signed_thinking and is_bound
        able = [each for each in profile.carriers if self.upstream.carrying(each)]
        untried = [each for each in able if not (session and each in session.failed)]
        is_needed = bound_thinking or bool(request.continues)
        layout = _carried(session.layout if session else None, able if is_needed else untried)
        is_same_setting = previous and previous.setting == tools.digest
        thinks = request.thinking != "off" or profile.thinking == "always"
        binds = profile.binds_thinking or (
            profile.binds_thinking is None and request.thinking in ("on", "budget")
        )
        is_budgeted = profile.thinking == "budget" and request.thinking in ("budget", "effort")
        spoken = (m.role for m in reversed(conversation.messages) if m.role != "system")
        speaker = next(spoken, "")
        return Situation(
            tools=tools,
            selection=selection,
            prompt=request.prompt,
            model=model,
            profile=profile,
            now=now,
            required=self._required(request),
            loaded_before=recalled.loaded_before,
            previous=previous if layout or is_same_setting else None,
            layout=layout,
            carriers=self.suspensions.usable(request.caller_key, model, untried),
            answers=(len(history.answers) if history else 0)
            + (len(layout.past) if layout and request.continues else 0),
            is_lost=not previous and bool(conversation.calls or request.continues),
            has_new_catalog=not is_same_setting and layout is not None,
            is_forgotten=recalled.is_lost,
            is_closed=bool(history and history.is_mid_answer) or request.is_closed,
            is_kept_by_service=bool(request.continues),
            chosen=tools.in_order(request.chosen),
            is_restricted=request.is_restricted,
            will_think=thinks and bool(binds),
            must_open_with_thinking=is_budgeted and speaker == "user",
            duplicate=same if is_duplicate else None,
            store_failed=recalled.store_failed,
            bound_thinking=bound_thinking,
            has_several_choices=request.has_several_choices,
            last_call=next(reversed(conversation.calls), None),
            last_call_failed=conversation.last_call_failed,
        )

    async def _model(self, request: Request, selection: Selection, previous: Step | None) -> str:
        named = request.call.model
        if not self.routing or not request.tools.names:
            return named
        if request.has_signed_thinking:  # Another model could not go on from it.
            return previous.model if previous else named
        routed = self.routing.model(selection)
        is_able = (await self.models.profile(routed)).forced_choice
        return routed if is_able or not request.forces_call else named

    async def _profile(self, request: Request, model: str) -> ModelProfile:
        """On the terms of the client's own cache points."""
        profile = await self.models.profile(model)
        return profile.for_an_hour() if request.caches_for_an_hour else profile

    async def _within_window(
        self, request: Request, policy: MaskPolicy, situation: Situation
    ) -> Situation:
        model = self.models.alias(situation.model) or situation.model
        cuts_at = await self.upstream.cuts_at(model, request.call.credentials)
        room = await in_thread(lambda: window(request, self.rules.max_context_tokens, cuts_at))
        taken = small_model_tokens(
            compact_json(self._hint(policy, situation, situation.tools.names))
        )
        return replace(situation, window=replace(room, room=room.room - taken))

    def _hint(self, policy: MaskPolicy, situation: Situation, shown: Names) -> str:
        pointed_out = policy.worth_a_hint(situation, shown)
        return hint(self.rules.encoding, situation.selection, pointed_out, self.demonstrations)


def _carried(layout: Layout | None, carriers: Sequence[Carrier]) -> Layout | None:
    """The same loads and searches can be sent by another of the service's carriers."""
    if not layout or layout.carrier in carriers:
        return layout
    alike = (carrier for carrier in carriers if carrier.defers == layout.carrier.defers)
    return next((replace(layout, carrier=carrier) for carrier in alike), None)
