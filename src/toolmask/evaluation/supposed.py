"""Made-up conversations over a catalog, for a rough estimate where there are no logs."""

import random
from collections.abc import Sequence

from toolmask.core.conversation import Conversation, Message
from toolmask.core.logged import Logged
from toolmask.core.tool import Tool
from toolmask.selection.text import name_text

SYSTEM_TOKENS = 10_000
_CONVERSATIONS, _RESULT_TOKENS, _SPOKEN_TOKENS = 30, 1000, 100
ASSUMED = (
    "A rough estimate, from the catalog alone. It supposes conversations of six model calls over "
    f"three tools, one of which cannot be foreseen, and results of {_RESULT_TOKENS:,} tokens."
)


def supposed_logs(tools: Sequence[Tool]) -> list[Logged]:
    draw, logs = random.Random(0), []
    for _ in range(_CONVERSATIONS):
        first, second, unforeseen = (tool.name for tool in draw.choices(tools, k=3))
        request = f"Please {name_text(first)}, and then {name_text(second)}."
        messages = [Message("user", request, tokens=_SPOKEN_TOKENS)]
        for name in (first, first, second, unforeseen, unforeseen):
            messages += [
                Message("assistant", calls=(name,), tokens=_SPOKEN_TOKENS),
                Message("tool", tokens=_RESULT_TOKENS),
            ]
        messages.append(Message("assistant", "Done.", tokens=_SPOKEN_TOKENS))
        logs.append(Logged(Conversation(tuple(messages)), "supposed"))
    return logs
