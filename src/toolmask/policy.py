"""Mask policies: which list the model gets. Pure: no clock and no I/O."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from toolmask.core.selection import Reason, Selection


class Policy(StrEnum):
    OBSERVE = "observe"
    EVERY_STEP = "every-step"


@dataclass(frozen=True, slots=True)
class Mask:
    tools: list[Any] | None
    """The definitions to send, or None to leave the request as it came."""
    names: list[str]
    reason: Reason


def decide(policy: Policy, selection: Selection) -> Mask:
    if len(selection.names) == len(selection.ranking):
        return Mask(None, selection.names, selection.reason)
    if policy is Policy.OBSERVE:
        return Mask(None, selection.offered, Reason.OBSERVE)
    return Mask(selection.tools, selection.names, selection.reason)
