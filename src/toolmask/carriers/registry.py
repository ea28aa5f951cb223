"""The carriers that there are, by the names that profiles, logs and stored layouts give them."""

from toolmask.carriers.additional_tools import AdditionalTools
from toolmask.carriers.base import Carrier, Footprint
from toolmask.carriers.call_tool import CallTool
from toolmask.carriers.list import List
from toolmask.carriers.tool_addition import ToolAddition
from toolmask.carriers.tool_reference import ToolReference
from toolmask.core.situation import Mask, Situation

LIST = List()
"""Every model can take this one, so it serves wherever no other does."""
CARRIERS: dict[str, Carrier] = {
    each.name: each for each in (ToolAddition(), ToolReference(), AdditionalTools(), CallTool())
}


def carriers_from(name: str) -> tuple[Carrier, ...]:
    """Gives the carrier that a profile names, and those that can stand in for it."""
    carrier = CARRIERS.get(name)
    return (carrier, *carriers_from(carrier.next_best)) if carrier else ()


def carrier_of(mask: Mask) -> Carrier:
    return CARRIERS[mask.layout.carrier] if mask.layout else LIST


def footprint(mask: Mask, situation: Situation) -> Footprint:
    return carrier_of(mask).footprint(mask, situation)
