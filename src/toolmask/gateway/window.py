"""How much of a small model's context window a request leaves for tools."""

import json
from weakref import WeakKeyDictionary

from cachetools import cached

from toolmask.core.errors import Fault, RequestError
from toolmask.core.messages import Definition
from toolmask.core.situation import Window
from toolmask.core.tokens import small_model_tokens
from toolmask.core.tool import ToolSet
from toolmask.gateway.request import ClientRequest
from toolmask.protocols.chat.view import CHAT
from toolmask.protocols.transcript import as_text

DEFAULT_WINDOW = 8192
_TEMPLATE_TOKENS = 150
"""A chat template's own instructions about tools."""
_ANSWER_SHARE = 1 / 8
_HOPELESS = 4


def window(request: ClientRequest, limit: int | None, cuts_at: int | None) -> Window:
    """Refuses a conversation that leaves no room: some servers would drop messages to make it."""
    limit = limit or DEFAULT_WINDOW
    size, said, used = min(limit, cuts_at or limit), request.transcript, request.prompt.tokens
    if used < _HOPELESS * size:
        used = small_model_tokens(as_text((*said.system, *said.before, *said.since)))
    sizes = _sizes(request.tools)
    if (needed := used + (_TEMPLATE_TOKENS + min(sizes.values()) if sizes else 0)) > size:
        setting = "--max-context-tokens" if size == limit else "OLLAMA_CONTEXT_LENGTH"
        # Agent frameworks know these words, and shorten their history when they see them.
        message = (
            f"Input is too long for requested model: about {needed:,} tokens, in a context window "
            f"of {size:,}. Shorten the conversation, or raise {setting}"
        )
        raise RequestError(400, message, fault=Fault.TOO_LONG)
    return Window(size - used - _TEMPLATE_TOKENS - int(size * _ANSWER_SHARE), sizes)


@cached(WeakKeyDictionary(), key=lambda tools: tools)
def _sizes(tools: ToolSet) -> dict[str, int]:
    """Sizes each definition with spaces, as chat templates print it."""
    return {
        name: small_model_tokens(
            json.dumps(CHAT.definition(Definition(name, tool.description, tool.schema)))
        )
        for name, tool in tools.by_name.items()
    }
