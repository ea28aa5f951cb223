"""What each server's and each tool's definitions cost today, beside how often they were called."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from toolmask.core.tool import ToolSet, server_of

NO_SERVER = "(no server)"


@dataclass(frozen=True, slots=True)
class Spent:
    name: str
    tools: int
    tokens: int
    dollars: float
    """A month, for sending the definitions."""
    calls: int


class Spending:
    def __init__(self) -> None:
        self._sizes, self._dollars = dict[str, int](), defaultdict[str, float](float)

    def add(self, tools: ToolSet, price: float) -> None:
        """Counts one model call, at the price of a token of its tools."""
        for name, tool in tools.by_name.items():
            self._sizes[name] = tool.tokens
            self._dollars[name] += tool.tokens * price

    def by_tool(self, times: float, calls: Counter[str]) -> list[Spent]:
        sizes = self._sizes.items()
        return _dearest_first(
            [Spent(n, 1, size, self._dollars[n] * times, calls[n]) for n, size in sizes]
        )


def by_server(tools: list[Spent], servers: Mapping[str, str]) -> list[Spent]:
    """`servers` has those that the names do not show."""
    members = defaultdict(list)
    for each in tools:
        members[server_of(each.name) or servers.get(each.name, NO_SERVER)].append(each)
    rows = [
        Spent(
            server,
            len(own),
            sum(each.tokens for each in own),
            sum(each.dollars for each in own),
            sum(each.calls for each in own),
        )
        for server, own in members.items()
    ]
    return _dearest_first(rows)


def _dearest_first(rows: list[Spent]) -> list[Spent]:
    return sorted(rows, key=lambda row: (-row.dollars, -row.tokens))
