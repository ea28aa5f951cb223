"""What the logs' model calls would cost under each policy, by the gateway's own estimate."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from toolmask.core.conversation import Conversation
from toolmask.core.layout import Insertion, Layout
from toolmask.core.logged import Logged
from toolmask.core.profile import ModelProfile
from toolmask.core.prompt import Prompt
from toolmask.core.store import Step
from toolmask.core.tool import Names
from toolmask.policy.account import Account
from toolmask.policy.actions import Again, Answered, State, next_action
from toolmask.policy.policies import policy_for
from toolmask.policy.rules import Policy, Rules
from toolmask.policy.situation import FINDER, FOUND_TOOLS, Situation
from toolmask.protocols.tool_sets import ToolSets
from toolmask.selector import Selector

UNCACHED, CACHED = "all tools, no cache", "all tools, cached"
PAUSES = {"an hour apart": 3600, "back to back": 0}
SECONDS_PER_CALL = 10
_WORTHWHILE = 0.95


@dataclass(frozen=True, slots=True)
class Charge:
    tokens: int
    """Input tokens sent, those of repeated calls included."""
    dollars: float | None
    ratio: float
    """To all tools, cached."""
    recall: float
    """The share of calls whose tool was shown at the first try."""


@dataclass(frozen=True, slots=True)
class Bill:
    model: str
    model_calls: int
    charges: dict[str, dict[str, Charge]]
    """By how far apart the conversations are, then by policy."""
    saves: bool
    summary: str


class _Run:
    """One policy on one timetable."""

    def __init__(self, rules: Rules, profile: ModelProfile, pause: int) -> None:
        self._policy, self._profile, self._pause = policy_for(rules), profile, pause
        # Here the timetable is known, where a gateway has to learn from the service what is cold.
        self._accounts: dict[str, Account] = defaultdict(partial(Account, is_alone=True))
        self._previous: Step | None = None
        self._layout: Layout | None = None
        self._now = self.tokens = self.calls = self.hits = 0
        self.billed = self.dollars = 0.0

    def next_conversation(self) -> None:
        self._now, self._previous, self._layout = self._now + self._pause, None, None

    def call(self, situation: Situation, called: Names) -> None:
        """As if the model asked for each tool that it lacked, and the first search found it."""
        self._now += SECONDS_PER_CALL
        situation = replace(
            situation,
            profile=self._profile,
            now=self._now,
            previous=self._previous,
            layout=self._layout,
            carriers=self._profile.carriers,
        )
        account = self._accounts[situation.tools.digest]
        state = State(situation, self._policy.first(situation, account))
        self.calls += len(called)
        self.hits += sum(name in state.mask.names for name in called)
        while True:
            self._charge(state, account)
            action = next_action(self._policy, state, _answered(state, called))
            if not isinstance(action, Again):
                break
            state = action.state
        account.charge_baseline(situation)
        if layout := state.mask.layout:
            past = (*layout.past, Insertion(layout.rounds, "", 0, 0))
            layout = replace(layout, past=past, rounds=())
        self._layout = layout
        self._previous = Step(
            0, "", called, state.mask.names, "", self._now, situation.model, state.mask.reason
        )

    def _charge(self, state: State, account: Account) -> None:
        situation, mask = state.situation, state.mask
        tokens, price = (
            situation.size(mask) + situation.prompt.tokens,
            account.charge(mask, situation),
        )
        self.tokens += tokens
        self.billed += price * self._profile.surcharge(tokens)
        self.dollars += self._profile.dollars(price, tokens) or 0


def _answered(state: State, called: Names) -> Answered:
    shown = set(state.mask.names)
    if not state.may_repeat or not (missed := [name for name in called if name not in shown]):
        return Answered()
    if state.mask.layout:
        return Answered((FINDER,), tuple(missed))
    hidden = [name for name, _ in state.situation.selection.ranking if name not in shown]
    found = [*dict.fromkeys(missed + hidden)][: max(FOUND_TOOLS, len(missed))]
    return Answered(tuple(missed), tuple(found))


class Biller:
    def __init__(self, selector: Selector, rules: Rules, model: str, profile: ModelProfile) -> None:
        self._selector, self.rules, self._model, self._profile = selector, rules, model, profile
        self._tool_sets, self._random, self._model_calls = ToolSets(), random.Random(0), 0
        uncached = replace(profile, cache_read=1, cache_write=1)
        # Only `cheapest` places cache points; a model that takes none caches by itself.
        unaided = profile if profile.cache_points == "none" else uncached
        rows = {
            UNCACHED: (Policy.OBSERVE, uncached),
            CACHED: (Policy.OBSERVE, profile),
            Policy.CHEAPEST.value: (Policy.CHEAPEST, profile),
            Policy.EVERY_STEP.value: (Policy.EVERY_STEP, unaided),
            Policy.OBSERVE.value: (Policy.OBSERVE, unaided),
        }
        self._runs = {
            spacing: {
                row: _Run(replace(rules, policy=policy, edge=False), priced, pause)
                for row, (policy, priced) in rows.items()
            }
            for spacing, pause in PAUSES.items()
        }

    def billing(self, logs: Iterable[Logged], tools: list[Any] | None) -> Iterator[Logged]:
        """Passes the logs on, and bills each after its use, while its embeddings are cached."""
        for logged in logs:
            yield logged
            self._add(logged, tools or logged.tools or [])

    def _add(self, logged: Logged, definitions: list[Any]) -> None:
        """Each of the assistant's messages was one model call."""
        tools, messages = self._tool_sets.read(definitions), logged.conversation.messages
        if not tools.names:
            return
        runs = [run for by_row in self._runs.values() for run in by_row.values()]
        for run in runs:
            run.next_conversation()
        start = next((i for i, m in enumerate(messages) if m.role != "system"), 0)
        system, system_id = sum(m.tokens for m in messages[:start]), hash(messages[:start])
        pinned, draw = self.rules.pinned(tools), self._random.random()
        history = before = answers = 0
        for position, message in enumerate(messages[start:], start):
            if message.role == "assistant" and position >= max(logged.start, start + 1):
                so_far = Conversation(messages[:position])
                selection = self._selector.select(so_far, definitions, always=pinned)
                prompt, before = Prompt(system, system_id, history, before), history
                situation = Situation(
                    tools,
                    selection,
                    prompt,
                    self._model,
                    self._profile,
                    0,
                    pinned,
                    draw=draw,
                    answers=answers,
                )
                self._model_calls, answers = self._model_calls + 1, answers + 1
                for run in runs:
                    run.call(situation, tools.known(message.calls))
            history += message.tokens

    def bill(self) -> Bill:
        charges = {
            spacing: {
                row: Charge(
                    tokens=run.tokens,
                    dollars=None if self._profile.input_price is None else run.dollars,
                    ratio=run.billed / (runs[CACHED].billed or 1),
                    recall=run.hits / (run.calls or 1),
                )
                for row, run in runs.items()
            }
            for spacing, runs in self._runs.items()
        }
        ratios = {spacing: rows[Policy.CHEAPEST].ratio for spacing, rows in charges.items()}
        saves = min(ratios.values()) <= _WORTHWHILE
        return Bill(self._model, self._model_calls, charges, saves, _summary(ratios, saves))


def _summary(ratios: dict[str, float], saves: bool) -> str:
    if not saves:
        return "toolmask would save nothing: all tools from the prompt cache cost about as little."
    parts = [
        f"{f'{1 - ratio:.0%} of the input bill' if ratio <= _WORTHWHILE else 'nothing'} "
        f"with conversations {spacing}"
        for spacing, ratio in ratios.items()
    ]
    return f"Against all tools from the prompt cache, cheapest would save {', and '.join(parts)}."
