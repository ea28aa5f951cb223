"""The README's chart: each agent's bill under caching alone, tool search and toolmask."""

from collections.abc import Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element, tostring

from toolmask.evaluation.charts import add, svg

_WIDTH, _LEFT, _BAR, _ROW, _GROUP = 720, 110, 330, 22, 104
_COLOURS = ("#999999", "#d55e00", "#0b62d6")


@dataclass(frozen=True)
class Result:
    ratio: float
    extra_calls: float
    direct_dollars: float
    """For 10,000 conversations."""
    logged_ratio: float = 1
    lost_thinking: bool = False
    missing: float = 0
    """The share of steps at which the model took another tool for one that it lacked."""

    def __str__(self) -> str:
        lost = ", lost thinking" * self.lost_thinking
        lost += f", {self.missing:.1%} missing" * bool(self.missing)
        notes = (
            f"${self.dollars:,.0f} of ${self.direct_dollars:,.0f}, logged {self.logged_ratio:.2f}"
        )
        return f"{self.ratio:.2f}, {self.extra_calls:.1%} ({notes}){lost}"

    @property
    def dollars(self) -> float:
        return self.ratio * self.direct_dollars


def draw(searching: Mapping[str, Result], ours: Mapping[str, Result]) -> bytes:
    """Each is by the set's name."""
    label, height = "Dollars for 10,000 conversations", 10 + _GROUP * len(ours)
    figure = svg(Element("root"), _WIDTH, height, label, xmlns="http://www.w3.org/2000/svg")
    add(figure, "rect", width="100%", height="100%", fill="#fff")
    for number, (name, result) in enumerate(ours.items()):
        top, cached = 24 + number * _GROUP, Result(1, 0, result.direct_dollars)
        add(figure, "text", name, x=8, y=top, font_size=14, font_weight="bold")
        bars = {"Caching alone": cached, "Tool search": searching[name], "toolmask": result}
        for row, ((way, each), colour) in enumerate(zip(bars.items(), _COLOURS, strict=True)):
            y, length = top + 8 + row * _ROW, float(each.ratio * _BAR)
            extra = f", {each.extra_calls:.0%} extra calls" * (each is not cached)
            add(figure, "text", way, x=_LEFT - 8, y=y + 13, text_anchor="end")
            add(figure, "rect", x=_LEFT, y=y, width=length, height=_ROW - 5, fill=colour)
            add(figure, "text", f"${each.dollars:,.0f}{extra}", x=_LEFT + length + 6, y=y + 13)
    return bytes(tostring(figure)) + b"\n"
