"""Tools that any step may need, though no request describes them."""

import re

from toolmask.selection.text import name_text

_LOOP_TOOL = re.compile(
    r"(.* )?(think|(sequential ?)?thinking|finish|done|submit|terminate"
    r"|todo ?(write|read)|(write|read) todos|update plan"
    r"|(final|submit) ?(answer|result|output|response)|structured ?output"
    r"|(task|attempt) ?complet(e|ed|ion)|ask ?(user|human|followup)( questions?)?)"
    r"|stop|handoff.*|(transfer|escalate) to .*|(final (answer|result)|ask (user|human)) .*"
)
_UTILITY = re.compile(r"(.* )?(calculate|calculator|current (time|date|datetime))", re.IGNORECASE)


def is_loop_tool(name: str) -> bool:
    """Tells whether it runs the agent's own loop."""
    return bool(_LOOP_TOOL.fullmatch(name_text(name).lower()))


def is_utility(name: str) -> bool:
    """A request seldom says that it needs a sum or the date."""
    return bool(_UTILITY.fullmatch(name_text(name)))
