"""The carriers that have failed in several conversations, which are left alone for a while."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, get_args

from cachetools import LRUCache

_REMEMBERED, _SEVERAL = 4096, 3
_FIRST_SECONDS, _GROWTH, _LONGEST_SECONDS = 3600, 4, 7 * 86_400

Job = Literal["loading", "hiding"]
"""A carrier can fail to show the model what we load, or fail to keep the rest off the bill."""


@dataclass(slots=True)
class _Failures:
    conversations: set[str] = field(default_factory=set)
    rests_until: float = 0
    rest_seconds: float = 0


class Suspensions:
    """Rests carriers for each caller apart, since a request can bring a refusal about."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._known = LRUCache[tuple[str, str, str, Job], _Failures](_REMEMBERED)

    def rests(self, caller_key: str, model: str, carrier: str) -> bool:
        """Tells whether no conversation may begin with it. One that is under way keeps its own."""
        known = (self._known.get((caller_key, model, carrier, job)) for job in get_args(Job))
        return any(each and each.rests_until > self._clock() for each in known)

    def has_failed(self, caller_key: str, model: str, carrier: str) -> bool:
        return (caller_key, model, carrier, "loading") in self._known

    def worked(self, caller_key: str, model: str, carrier: str, job: Job) -> None:
        self._known.pop((caller_key, model, carrier, job), None)

    def failed(
        self, caller_key: str, model: str, carrier: str, job: Job, conversation: str
    ) -> None:
        """Each new try may cost a call, so each rest is longer than the last."""
        known = self._known.setdefault((caller_key, model, carrier, job), _Failures())
        now = self._clock()
        is_new = conversation not in known.conversations
        if len(known.conversations) < _SEVERAL:
            known.conversations.add(conversation)
        if is_new and len(known.conversations) == _SEVERAL and known.rests_until <= now:
            is_recent = now - known.rests_until < _LONGEST_SECONDS
            longer = known.rest_seconds * _GROWTH * is_recent
            known.rest_seconds = min(max(longer, _FIRST_SECONDS), _LONGEST_SECONDS)
            known.rests_until = now + known.rest_seconds
