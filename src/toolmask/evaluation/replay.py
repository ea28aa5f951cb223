"""Goes through the logs' model calls in order, with the ranking that a gateway would have had."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from toolmask.core.conversation import Conversation, Message
from toolmask.core.keys import DEFAULT_NAME
from toolmask.core.logged import Logged
from toolmask.core.prompt import Prompt
from toolmask.core.session import Recalled
from toolmask.core.situation import Situation
from toolmask.core.tool import Names, ToolSet
from toolmask.models.profiles import ModelProfiles
from toolmask.policy.rules import Rules
from toolmask.policy.situations import Reading, situation_of
from toolmask.protocols.catalogs import Catalogs
from toolmask.selection.counts import Counts, Sighting
from toolmask.selector import Selector
from toolmask.stores.counts import Owner

DEFAULT_MODEL = "us.anthropic.claude-haiku-5-5"
NO_CALLS = "the logs have no call to an offered tool; if they lack the definitions, give --tools"
NO_DEFINITIONS = (
    "the logs have calls but no definitions of the tools; give --tools, "
    "such as `toolmask catalog` prints"
)
_NO_TOOLS: list[Any] = []
_RECENT_CATALOGS = 100


@dataclass(frozen=True, slots=True)
class Terms:
    """Holds what a replay assumes, where the logs do not say or are overruled."""

    rules: Rules = field(default_factory=Rules)
    tools: list[Any] | None = None
    model: str | None = None
    profiles: ModelProfiles = field(default_factory=ModelProfiles)
    learns: bool = True
    system_tokens: int = 0
    """The least that a system prompt has."""


@dataclass(frozen=True, slots=True)
class Moment:
    """One model call: each of the assistant's messages was one."""

    conversation: int
    logged: Logged
    before: Conversation
    said: Message
    situation: Situation
    recalling: Callable[..., Situation]
    """Builds it again, from what a gateway has `recalled` and the time `now`."""

    @property
    def called(self) -> Names:
        """Calls of tools that were not offered are passed over."""
        return self.situation.tools.known(self.said.calls)


class Replay:
    def __init__(self, selector: Selector, terms: Terms) -> None:
        self._selector, self._terms = selector, terms
        self._catalogs, self._random = Catalogs(), random.Random(0)
        self._owners: dict[str, Owner] = {}
        self._counts: dict[str, Counts] = defaultdict(Counts)

    def moments(self, logs: Iterable[Logged]) -> Iterator[Moment]:
        for number, logged in enumerate(logs):
            definitions = self._terms.tools or logged.tools or _NO_TOOLS
            if (tools := self._catalogs.read(definitions).tools).names:
                yield from self._conversation(number, logged, definitions, tools)

    def _conversation(
        self, number: int, logged: Logged, definitions: list[Any], tools: ToolSet
    ) -> Iterator[Moment]:
        terms, messages = self._terms, logged.conversation.messages
        counts = self._counts_of(tools, logged.agent)
        model = terms.model or logged.model or DEFAULT_MODEL
        profile = terms.profiles.of(model)
        start = next((i for i, m in enumerate(messages) if m.role != "system"), 0)
        system = max(sum(m.tokens for m in messages[:start]), terms.system_tokens)
        system_id, pinned = hash(messages[:start]), terms.rules.required(tools, ())
        draw, history, before, answers = self._random.random(), 0, 0, 0
        for position, message in enumerate(messages[start:], start):
            goes_on = any(m.role == "assistant" for m in messages[position + 1 : position + 2])
            is_answer = message.role == "assistant" and (message.calls or not goes_on)
            if is_answer and position >= max(logged.start, start + 1):
                so_far = Conversation(messages[:position])
                prompt = Prompt(system, system_id, history, before)
                is_long = logged.caches_for_an_hour
                reading = Reading(
                    so_far, tools, prompt, answers=answers, caches_for_an_hour=is_long
                )
                ranked = self._selector.select_from(so_far, definitions, tools, pinned, counts)
                build = partial(
                    situation_of,
                    terms.rules,
                    reading,
                    selection=ranked,
                    model=model,
                    profile=profile,
                    draw=draw,
                )
                situation = build(recalled=Recalled(), now=message.at)
                yield (moment := Moment(number, logged, so_far, message, situation, build))
                before, answers = history, answers + 1
                if counts and moment.called:
                    earlier = [tools.known(calls) for calls in so_far.answers]
                    counts.add(Sighting.of(earlier, moment.called, message.at))
            history += message.tokens

    def _counts_of(self, tools: ToolSet, agent: str) -> Counts | None:
        if agent not in ("", DEFAULT_NAME):
            return self._counts[agent] if self._terms.learns else None
        if tools.digest not in self._owners:
            recent = [*self._owners.values()][-_RECENT_CATALOGS:]
            self._owners[tools.digest] = Owner.of(DEFAULT_NAME, tools.names, recent)
        return self._counts[self._owners[tools.digest].name] if self._terms.learns else None
