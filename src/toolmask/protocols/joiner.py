"""Makes one reply for the client from those of several model calls."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict
from functools import reduce
from itertools import count
from typing import TypeVar

from toolmask.core.json_data import Json, summed
from toolmask.protocols.codec import Codec

SEPARATOR = "\n\n"
"""Stands between the texts of two rounds, for a client that has only one text to an answer."""
RoundReply = tuple[Json, Collection[int]]
"""A reply, and the places among its calls of those that the client is not to get."""
T = TypeVar("T")
_INPUT = re.compile("input|prompt|cache", re.IGNORECASE)


class Joiner(ABC):
    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    @abstractmethod
    def joined(self, replies: Sequence[RoundReply]) -> Json: ...

    @abstractmethod
    def without_text(self, reply: Json) -> Json: ...

    def joined_usage(self, usages: Sequence[Json], streams: bool) -> Json:
        """Gives the usage of one answer that took several model calls.

        Clients take its input for the size of their context, so that is the last call's.
        """
        *earlier, last = usages
        total: Json = reduce(summed, usages)
        joined = last | {name: count for name, count in total.items() if not _INPUT.search(name)}
        for name in {"total_tokens", "totalTokens"} & joined.keys():
            joined[name] -= sum(self._codec.usage(each).input_tokens for each in earlier)
        # A stream's headers have gone out before the sum is known.
        return joined | ({"toolmask_billed": asdict(self._codec.usage(total))} if streams else {})

    def usage_of(self, reply: Json) -> Json:
        return usage if isinstance(usage := reply.get("usage"), dict) else {}

    def with_usage(self, reply: Json, usage: Json) -> Json:
        return reply | {"usage": usage}


def without_calls(
    blocks: Iterable[T], is_call: Callable[[T], bool], places: Collection[int]
) -> list[T]:
    """Calls go by their places, since some servers give every call the same id."""
    numbers = count()
    return [block for block in blocks if not (is_call(block) and next(numbers) in places)]
