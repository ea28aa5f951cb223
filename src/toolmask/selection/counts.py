"""An agent's habits, as counts of tool names. No text, argument or embedding is among them."""

import heapq
import json
import threading
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from toolmask.core.errors import SetupError
from toolmask.core.json_data import compact_json
from toolmask.core.tool import Names

FORMAT_VERSION = 1
USED, AFTER, BESIDE, KIND = "used", "after", "beside", "kind"
NEW, AGAIN, BACK = "new", "again", "back"
"""The kinds of call: of a tool that is new to its conversation, of the last one, of another."""
RECENT_TOOLS = 8

_FADING, _HALF_LIFE_SECONDS = 0.995, 30 * 86_400
_MOST_TOOLS, _MOST_COUNTS, _LONGEST_NAME = 1000, 10_000, 128
_FIRST_REVIEW, _REVIEW_EVERY = 20, 640
_TO_FRONT, _TO_STAY, _MOST_FRONT = 0.6, 0.3, 8

Fact = tuple[str, str, str]
"""A table, a row and a column."""


@dataclass(frozen=True, slots=True)
class Sighting:
    """Holds what one answer shows that its conversation had not shown before."""

    at: int
    opens: bool
    facts: tuple[Fact, ...]

    @classmethod
    def of(cls, earlier: Sequence[Names], calls: Names, at: float) -> "Sighting":
        """`earlier` has the calls of each earlier answer. So a loop counts once, however long."""
        numbered = [*_facts([*earlier, calls])]
        facts = [fact for number, fact in numbered if number == len(earlier)][: 20 * RECENT_TOOLS]
        short = (fact for fact in facts if max(map(len, fact)) <= _LONGEST_NAME)
        return cls(int(at), bool(calls) and not any(earlier), tuple(short))


def _facts(answers: Sequence[Names]) -> Iterator[tuple[int, Fact]]:
    recent: dict[str, None] = {}
    steps, last = set[tuple[str, str]](), ""
    for number, calls in enumerate(answers):
        for name in dict.fromkeys(calls):
            if (last, name) not in steps:
                steps.add((last, name))
                kind = AGAIN if name == last else BACK if name in recent else NEW
                yield from ((number, (AFTER, last, name)), (number, (KIND, "", kind)))
            if name not in recent:
                yield number, (USED, "", name)
                for other, _ in zip(reversed(recent), range(RECENT_TOOLS), strict=False):
                    yield from ((number, (BESIDE, other, name)), (number, (BESIDE, name, other)))
            recent.pop(name, None)
            recent[name] = None
        last = calls[-1] if calls else last


class Counts:
    """Holds how many conversations used each tool, made each step, and used each pair of tools."""

    def __init__(self) -> None:
        self.conversations = 0
        """All that were ever counted."""
        self.front: Names = ()
        """The tools that most conversations use."""
        self._rows: dict[tuple[str, str], dict[str, float]] = {}
        self._recent, self._at, self._size = 0.0, 0, 0
        # Each new count weighs more than the last, which fades the others without touching them.
        self._unit = 1.0
        self._lock = threading.RLock()

    @property
    def recent_conversations(self) -> float:
        """Faded as the counts are."""
        return self._recent / self._unit

    def row(self, table: str, name: str = "") -> dict[str, float]:
        with self._lock:
            return {key: n / self._unit for key, n in self._rows.get((table, name), {}).items()}

    def add(self, seen: Sighting) -> None:
        with self._lock:
            if seen.opens:
                half_lives = max(seen.at - self._at, 0) / _HALF_LIFE_SECONDS if self._at else 0
                self._unit *= 2 ** min(half_lives, 20) / _FADING
                self._recent, self._at = self._recent + self._unit, max(seen.at, self._at)
                self.conversations += 1
                self._review()
            for table, name, key in seen.facts:
                row = self._rows.setdefault((table, name), {})
                self._size += key not in row
                row[key] = row.get(key, 0) + self._unit
            if self._size > 1.2 * _MOST_COUNTS or self._unit > 1e6:
                self._trim()

    def _review(self) -> None:
        """Seldom, since other front tools make another prefix for the cache to be written with."""
        count = self.conversations
        doublings, rest = divmod(count, _FIRST_REVIEW)
        if count % _REVIEW_EVERY and (rest or doublings.bit_count() > 1):
            return
        shares = {name: n / self.recent_conversations for name, n in self.row(USED).items()}
        usual = [n for n, s in shares.items() if s >= (_TO_STAY if n in self.front else _TO_FRONT)]
        usual.sort(key=lambda name: (name not in self.front, -shares[name], name))
        self.front = tuple(sorted(usual[:_MOST_FRONT]))

    def _trim(self) -> None:
        uses = self.row(USED)
        kept = {"", NEW, AGAIN, BACK, *heapq.nlargest(_MOST_TOOLS, uses, uses.__getitem__)}
        counts = (
            (n / self._unit, place, key)
            for place, row in self._rows.items()
            for key, n in row.items()
            if place[1] in kept and key in kept
        )
        largest = heapq.nlargest(_MOST_COUNTS, counts, lambda c: (c[1][0] == USED, c[0]))
        self._rows, self._size = {}, len(largest)
        self._recent, self._unit = self.recent_conversations, 1.0
        for count, place, key in largest:
            self._rows.setdefault(place, {})[key] = count

    def to_bytes(self) -> bytes:
        """docs/learning.md gives the format."""
        with self._lock:
            self._trim()
            names = sorted({n for (_, name), row in self._rows.items() for n in (name, *row)})
            number = {name: position for position, name in enumerate(names)}
            rows = [
                [table, number[name], [(number[key], round(n, 3)) for key, n in row.items()]]
                for (table, name), row in self._rows.items()
            ]
            fields = {"conversations": self.conversations, "recent": self._recent, "at": self._at}
            fields = {"toolmask_counts": FORMAT_VERSION, **fields}
            content = compact_json({**fields, "front": self.front, "names": names, "rows": rows})
        return zlib.compress(content.encode())

    @classmethod
    def from_bytes(cls, content: bytes) -> "Counts":
        counts = cls()
        try:
            fields = json.loads(zlib.decompress(content))
            if (version := fields["toolmask_counts"]) != FORMAT_VERSION:
                raise SetupError(f"the counts have format {version}; upgrade toolmask to open them")
            names = fields["names"]
            counts._rows = {
                (table, names[name]): {names[key]: float(n) for key, n in row}
                for table, name, row in fields["rows"]
            }
            counts.conversations, counts.front = fields["conversations"], tuple(fields["front"])
            counts._recent, counts._at = fields["recent"], fields["at"]
        except (LookupError, TypeError, ValueError, zlib.error) as error:
            raise SetupError("these are not toolmask's counts, or they are damaged") from error
        counts._size = sum(map(len, counts._rows.values()))
        return counts
