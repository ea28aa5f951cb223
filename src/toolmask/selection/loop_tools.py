"""Tools that run an agent's own loop. No request describes them, and any step may need them."""

import re

from toolmask.selection.text import name_text

_LOOP_TOOL = re.compile(
    r"(.* )?(think|(sequential ?)?thinking|finish|done|submit|terminate"
    r"|todo ?(write|read)|(write|read) todos|update plan"
    r"|(final|submit) ?(answer|result|output|response)|structured ?output"
    r"|(task|attempt) ?complet(e|ed|ion)|ask ?(user|human|followup)( questions?)?)"
    r"|stop|handoff.*|(transfer|escalate) to .*|(final (answer|result)|ask (user|human)) .*"
)


def is_loop_tool(name: str) -> bool:
    return bool(_LOOP_TOOL.fullmatch(name_text(name).lower()))
