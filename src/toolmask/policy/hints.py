"""The text that each prompt encoding adds."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, zip_longest

from toolmask.core.conversation import Conversation
from toolmask.core.selection import Reason, Selection
from toolmask.core.tool import Names
from toolmask.policy.rules import Encoding

_MOST_DEMONSTRATIONS = 5
_REQUEST_CHARS = 400


class Demonstrations:
    """Requests from logs with the calls that served them, a few for each tool."""

    def __init__(self, conversations: Iterable[Conversation] = ()) -> None:
        self.by_tool: dict[str, list[str]] = defaultdict(list)
        for conversation in conversations:
            plans: dict[int, tuple[str, list[str]]] = {}
            for before, name in conversation.steps():
                plans.setdefault(before.turn_start, (before.request, []))[1].append(name)
            for request, calls in plans.values():
                self._add(" ".join(request.split())[:_REQUEST_CHARS], calls)

    def _add(self, request: str, calls: list[str]) -> None:
        text = f"Request: {request}\nCalls: {', '.join(calls)}"
        for texts in map(self.by_tool.__getitem__, calls):
            if len(texts) < _MOST_DEMONSTRATIONS and text not in texts:
                texts.append(text)

    def using(self, names: list[str]) -> list[str]:
        """Picks one example for each tool in turn, and then a second."""
        rounds = zip_longest(*(self.by_tool.get(name, ()) for name in names))
        return [*dict.fromkeys(filter(None, chain(*rounds)))][:_MOST_DEMONSTRATIONS]


def hint(
    encoding: Encoding, selection: Selection, shown: Names, demonstrations: Demonstrations
) -> str:
    """Writes the hint, or none when the selector is unsure: a wrong hint is worse than none."""
    if encoding in (Encoding.HARD, Encoding.NONE) or selection.reason is not Reason.SHORTLIST:
        return ""
    retrieved = set(selection.names).intersection(shown)
    scores = {name: p for name, p in selection.ranking if name in retrieved}
    if encoding is Encoding.DEMONSTRATIONS:
        heading = "Examples of how other requests were served"
        lines = demonstrations.using([*scores])
    elif encoding is Encoding.SOFT:
        heading, lines = "Tools that the next step is likely to need, best first", [*scores]
    else:
        heading = "Tools that the next step is likely to need, with their scores"
        lines = [f"{name}: {score:.2f}" for name, score in scores.items()]
    return "\n".join([f"{heading}:", *lines]) if lines else ""
