"""Puts another list of tools in a request body of any protocol."""

from collections.abc import Collection, Sequence

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.messages import Definition
from toolmask.protocols.base import Protocol
from toolmask.protocols.tools import quick_name


def relisted(
    protocol: Protocol,
    body: Json,
    offered: Collection[str],
    listed: Sequence[str],
    ours: Sequence[Definition],
    ours_lead: bool = False,
) -> Json:
    """Entries that are not `offered` tools, such as cache points, stay where they are."""
    definitions = protocol.tools(body)
    places = {name: i for i, name in enumerate(map(quick_name, definitions)) if name in offered}
    if not places:
        raise InputError("the upstream's form of this request has no tools")
    taken, shown = set(places.values()), [places[name] for name in listed]
    entries = [[] if i in taken else [entry] for i, entry in enumerate(definitions)]
    # The listed tools take each other's places, in the order given.
    for place, position in zip(sorted(shown), shown, strict=True):
        entries[place] = [definitions[position]]
    added = [*map(protocol.definition, ours)]
    if ours_lead:
        entries[min(taken)][:0] = added
    else:  # After the last tool, and so before a cache point that closes the list.
        entries[max(taken)] += added
    tools = [entry for kept in entries for entry in kept]
    return body if tools == definitions else protocol.with_tools(body, tools)
