"""The carriers that a service has refused or ignored, which are left alone for a while."""

from collections.abc import Callable, Iterable

from cachetools import LRUCache

from toolmask.core.layout import Carrier

_REMEMBERED = 4096
_FIRST_SECONDS, _GROWTH, _LONGEST_SECONDS = 3600, 4, 7 * 86_400


class Suspensions:
    """For each caller apart, since a request can bring a refusal about."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._known = LRUCache[tuple[str, str, Carrier], tuple[float, float]](_REMEMBERED)

    def usable(
        self, caller_key: str, model: str, carriers: Iterable[Carrier]
    ) -> tuple[Carrier, ...]:
        ends = ((each, self._known.get((caller_key, model, each), (0, 0))[0]) for each in carriers)
        return tuple(each for each, end in ends if end <= self._clock())

    def add(self, caller_key: str, model: str, carrier: Carrier) -> None:
        """Each new try may cost a call, so each pause is longer than the last."""
        end, seconds = self._known.get((caller_key, model, carrier), (0, 0))
        if end <= (now := self._clock()):
            is_recent = now - end < _LONGEST_SECONDS and seconds
            seconds = min(seconds * _GROWTH, _LONGEST_SECONDS) if is_recent else _FIRST_SECONDS
            self._known[caller_key, model, carrier] = now + seconds, seconds
