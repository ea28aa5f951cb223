"""What the logs' model calls would cost under each policy, by the gateway's own policy loop."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial

from toolmask.carriers.finder import FINDER
from toolmask.carriers.registry import carrier_of, footprint
from toolmask.core.actions import Again, Answered, State
from toolmask.core.layout import Insertion
from toolmask.core.model import CacheDepth
from toolmask.core.session import Recalled, Session
from toolmask.core.situation import FOUND_TOOLS, Situation
from toolmask.core.store import Step
from toolmask.core.tool import Names
from toolmask.evaluation.replay import Moment
from toolmask.policy.account import Account
from toolmask.policy.actions import next_action
from toolmask.policy.lists import asked
from toolmask.policy.policies import policy_for
from toolmask.policy.rules import Policy, Rules

TODAY, UNCACHED, CACHED = "today", "all tools, no cache", "all tools, cached"
AS_LOGGED, APART, BUSY = "as logged", "an hour apart", "back to back"
_PAUSES = {APART: 3600, BUSY: 0}
_SECONDS_PER_CALL = 10
# Each row's policy, and its cache points. None is the client's own.
_ROWS: dict[str, tuple[Policy, CacheDepth | None]] = {
    TODAY: (Policy.OBSERVE, None),
    UNCACHED: (Policy.OBSERVE, CacheDepth.NONE),
    CACHED: (Policy.CACHE, CacheDepth.MESSAGES),
    Policy.CHEAPEST.value: (Policy.CHEAPEST, CacheDepth.MESSAGES),
    Policy.EVERY_STEP.value: (Policy.EVERY_STEP, None),
}


@dataclass(frozen=True, slots=True)
class Charge:
    tokens: int
    """Input tokens sent, those of repeated calls included."""
    dollars: float | None
    ratio: float
    """It compares the cost with that of all tools, cached."""
    token_ratio: float
    """The same, without a model's surcharge for long prompts."""
    recall: float
    """The share of calls whose tool was shown at the first try."""
    extra_calls: float
    """They are counted for each request."""


@dataclass(frozen=True, slots=True)
class Bill:
    model: str
    model_calls: int
    charges: dict[str, dict[str, Charge]]
    """They go by how far apart conversations are, the likeliest first, and then by policy."""

    @property
    def likeliest(self) -> dict[str, Charge]:
        return next(iter(self.charges.values()))


@dataclass(frozen=True, slots=True)
class Served:
    """Holds what `cheapest` made of one request."""

    missed: Names
    extra_calls: int
    counts_on_recall: bool
    """It got a list, and its model is not known to ask for what that lacks."""


class _Run:
    """One policy on one timetable."""

    def __init__(self, rules: Rules, depth: CacheDepth | None, is_alone: bool) -> None:
        self._policy, self._depth = policy_for(rules), depth
        # Here the timetable is known, where a gateway has to learn from the service what is cold.
        self._accounts: dict[object, Account] = defaultdict(partial(Account, is_alone))
        self._session: Session | None = None
        self._has_searched = False
        self.tokens = self.calls = self.hits = self.extra_calls = 0
        self.plain = self.billed = self.dollars = 0.0
        self.tool_price = 0.0
        """What a token of the tools cost at the last call, in dollars."""

    def call(self, moment: Moment, now: float, own: CacheDepth) -> Served:
        """Bills a request as if the model asked for each tool that it lacked, and found it."""
        recalled = Recalled(self._session if moment.situation.past.answers else None)
        situation = moment.recalling(recalled=recalled, now=now)
        if self._has_searched and situation.profile.searches is None:  # As the gateway learns.
            situation = replace(situation, profile=replace(situation.profile, searches=True))
        account, called = self._accounts[situation.model, situation.tools.digest], moment.called
        state = State(situation, first := self._policy.first(situation, account))
        missed, extra = tuple(name for name in called if name not in first.names), 0
        depth = own if self._depth is None else self._depth
        while True:
            action = next_action(self._policy, state, _answered(state, called))
            self._charge(
                state, account, depth, 0 if isinstance(action, Again) else moment.said.tokens
            )
            if not isinstance(action, Again):
                break
            state, extra = action.state, extra + 1
        account.charge_baseline(situation)
        mask, digest = state.mask, situation.tools.digest
        step = Step(
            0,
            "",
            called,
            mask.names,
            "",
            int(now),
            situation.model,
            mask.reason,
            setting=digest,
            asked=asked(situation, first, mask, ()),
        )
        self._session = Session(
            step, mask.layout and mask.layout.after(Insertion(mask.rounds, "", 0, 0))
        )
        self.calls, self.hits = self.calls + len(called), self.hits + len(called) - len(missed)
        self.extra_calls += extra
        self._has_searched |= bool(extra and first.directory)
        is_listed = footprint(first, situation).sharing == "own"
        return Served(missed, extra, is_listed and not situation.profile.searches)

    def _charge(self, state: State, account: Account, depth: CacheDepth, output: int) -> None:
        situation, mask, profile = state.situation, state.mask, state.situation.profile
        size, prompt = footprint(mask, situation).tokens, situation.prompt
        tokens = size + prompt.tokens
        is_warm = situation.past.previous or account.baseline_depth(situation)
        rate = 1 if not depth else profile.cache_read if is_warm else profile.cache_write
        price = account.charge(mask, situation)
        if depth < CacheDepth.MESSAGES:
            marked = size + prompt.system * (depth is CacheDepth.SYSTEM)
            price = tokens + (rate - 1) * marked * (marked >= profile.cache_minimum)
        self.tokens += tokens
        self.plain += price + output * profile.output_factor
        self.billed += (price + output * profile.output_factor) * profile.surcharge(tokens)
        self.dollars += profile.dollars(price, tokens, output) or 0
        self.tool_price = profile.dollars(rate, tokens) or 0


def _answered(state: State, called: Names) -> Answered:
    shown = set(state.mask.names)
    can_ask = state.may_repeat and state.situation.profile.searches is not False
    if not can_ask or not (missed := [name for name in called if name not in shown]):
        return Answered()
    if carrier_of(state.mask).loads_by_name(state.mask):
        return Answered((FINDER,), tuple(missed))
    hidden = [name for name, _ in state.situation.selection.ranking if name not in shown]
    found = [*dict.fromkeys(missed + hidden)][: max(FOUND_TOOLS, len(missed))]
    return Answered(tuple(missed), tuple(found))


class Biller:
    def __init__(
        self, rules: Rules, is_timed: bool, share: float = 1, caches: bool | None = None
    ) -> None:
        """`share` of all conversations are billed. `caches` overrules the logs' cache points."""
        self._share, self._caches, self._models = share, caches, Counter[str]()
        self._start = self._clock_start = 0.0
        self._first: float | None = None
        self._is_priced = False
        spacings = [AS_LOGGED] if is_timed else [BUSY, APART]
        self._now = dict.fromkeys(spacings, 0.0)
        self._runs = {
            spacing: {
                row: _Run(replace(rules, policy=policy, edge=False), depth, spacing != BUSY)
                for row, (policy, depth) in _ROWS.items()
            }
            for spacing in spacings
        }

    def add(self, moment: Moment) -> Served:
        situation = moment.situation
        self._models[situation.model] += 1
        self._is_priced |= situation.profile.input_price is not None
        served = []
        for spacing, runs in self._runs.items():
            now = self._now[spacing] = self._time(spacing, situation)
            own = self.own_cache(moment)
            served.append({row: run.call(moment, now, own) for row, run in runs.items()})
        return served[0][Policy.CHEAPEST]

    def own_cache(self, moment: Moment) -> CacheDepth:
        if not moment.situation.profile.has_cache:
            return CacheDepth.NONE
        if self._caches is not None:
            return CacheDepth.MESSAGES if self._caches else CacheDepth.NONE
        by_itself = moment.situation.profile.caches_unasked
        return CacheDepth.MESSAGES if by_itself else moment.logged.cache

    def _time(self, spacing: str, situation: Situation) -> float:
        is_opening = not situation.past.answers
        if spacing != AS_LOGGED or not situation.now:
            return self._now[spacing] + _SECONDS_PER_CALL + is_opening * _PAUSES.get(spacing, 0)
        if self._first is None:
            self._first = situation.now
        if is_opening or not self._start:
            # A sample's conversations are moved closer, so that they come as often as all did.
            self._start = situation.now
            self._clock_start = (situation.now - self._first) * self._share
        return self._clock_start + situation.now - self._start

    @property
    def tool_price(self) -> float:
        """Gives what a token of the tools costs today, at the last call."""
        return next(iter(self._runs.values()))[TODAY].tool_price

    def bill(self) -> Bill:
        def charge(run: _Run, cached: _Run) -> Charge:
            return Charge(
                tokens=run.tokens,
                dollars=run.dollars if self._is_priced else None,
                ratio=run.dollars / cached.dollars
                if cached.dollars
                else run.billed / cached.billed,
                token_ratio=run.plain / cached.plain,
                recall=run.hits / (run.calls or 1),
                extra_calls=run.extra_calls / self._models.total(),
            )

        charges = {
            spacing: {row: charge(run, runs[CACHED]) for row, run in runs.items()}
            for spacing, runs in self._runs.items()
        }
        for rows in charges.values():
            rows[Policy.OBSERVE.value] = rows[TODAY]
        (model, _), *others = self._models.most_common()
        return Bill(
            model + f" and {len(others)} more" * bool(others), self._models.total(), charges
        )
