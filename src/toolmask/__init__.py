"""Show an LLM agent only the tools that its next step needs."""

from toolmask.clients import with_key
from toolmask.core.errors import InputError, SetupError, ToolmaskError
from toolmask.core.model import Usage
from toolmask.core.selection import Reason, Selection
from toolmask.selection.counts import Counts
from toolmask.selector import Selector

__all__ = [
    "Counts",
    "InputError",
    "Reason",
    "Selection",
    "Selector",
    "SetupError",
    "ToolmaskError",
    "Usage",
    "with_key",
]
