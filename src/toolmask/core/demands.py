"""What a request asks of the answer, beside its prompt and its tools."""

from dataclasses import dataclass
from typing import Literal

from toolmask.core.selection import Reason
from toolmask.core.tool import Names

Thinking = Literal["default", "off", "on", "effort", "budget"]


@dataclass(frozen=True, slots=True)
class Demands:
    chosen: Names = ()
    """The tools that the tool choice names, which must therefore be shown."""
    is_restricted: bool = False
    """The model may call only the chosen tools."""
    forces_call: bool = False
    wants_json: bool = False
    has_several_choices: bool = False
    thinking: Thinking = "default"
    has_signed_thinking: bool = False
    is_screened: bool = False
    """A guardrail reads what the user says."""
    asks_for_summary: bool = False
    """The service is to compact the history in place of answering."""
    is_closed: bool = False
    """Nothing may follow the history, as when the model is to go on with its own answer."""
    continues: str = ""
    """The id of the stored answer that the request goes on from, in place of a history."""
    left_alone: Reason | None = None
    """Why the request must reach the model as it is."""
