"""`find_tools`, by which a model asks for a tool that it does not see.

Stored layouts are replayed with these words, so a change of them voids signed reasoning.
"""

from functools import lru_cache

from toolmask.core.messages import Call, Definition
from toolmask.core.shapes import json_object
from toolmask.core.tokens import BYTES_PER_TOKEN
from toolmask.core.tool import Names, ToolSet, alias

FINDER = "find_tools"
FINDER_TOKENS = 90
"""What it adds to a list, without the names of any tools."""
SEARCH_TOKENS = 120
"""What a model writes to call it, thinking included."""


def unused_name(name: str, tools: ToolSet) -> str:
    """Gives a name for a tool of ours that is none of the caller's own."""
    while name in tools.by_name:
        name += "_2"
    return name


def searcher(name: str, index: Names = ()) -> Definition:
    """Defines the form that takes a need."""
    text = (
        "More tools exist than are listed. If none of those listed fits what you need to do, "
        "call this, alone, before you give up or use a poor substitute."
    ) + f" It can fetch: {', '.join(index)}." * bool(index)
    need = {"type": "string", "description": "What the tool should do."}
    schema = {"type": "object", "properties": {"need": need}, "required": ["need"]}
    return Definition(name, text, schema)


def loader(name: str, index: str) -> Definition:
    """Defines the form that takes names too."""
    text = (
        "More tools exist than are loaded. Before you give up or use a poor substitute, load those "
        "that you need by their names, or search by saying what you need. A tool that you can "
        f"already see needs no loading. The tools: {index}"
    )
    names = {"type": "array", "items": {"type": "string"}, "description": "Tools to load."}
    need = {"type": "string", "description": "What the tool should do, if no name fits."}
    return Definition(name, text, {"type": "object", "properties": {"names": names, "need": need}})


def loader_tokens(index: str) -> int:
    return 2 * FINDER_TOKENS + len(index) // BYTES_PER_TOKEN


@lru_cache(maxsize=32)
def aliased(index: str) -> str:
    """Gives the names as they are after a translation."""
    return ", ".join(name if "*" in name else alias(name) for name in index.split(", "))


def asked_for(search: Call) -> tuple[list[str], str]:
    """Reads a call's names and its need. A small model may write its need without any JSON."""
    if (fields := json_object(search.arguments)) is None:
        return [], search.arguments
    names, need = fields.get("names") or [], str(fields.get("need") or "")
    return [*map(str, names if isinstance(names, list) else [names])], need
