"""Loads tools for GPT with an item of the Responses API that holds their definitions."""

from collections.abc import Iterable, Iterator

from toolmask.carriers.appending import Appending
from toolmask.core.messages import ToolLoad, Turn
from toolmask.core.offer import Load
from toolmask.core.situation import Mask, Situation
from toolmask.core.tool import Names


class AdditionalTools(Appending):
    name, protocols = "additional_tools", ("responses",)
    stores_definitions = True

    def can_begin(self, situation: Situation) -> bool:
        """Listing a chosen tool would change the shared prefix for this one request."""
        return not situation.demands.chosen or bool(situation.demands.continues)

    def listed(self, mask: Mask, situation: Situation, chosen: Names) -> Iterable[str]:
        """An added tool cannot be chosen by name, so a chosen one is listed for this request."""
        return (*mask.front, *chosen)

    def turns(self, load: Load) -> Iterator[Turn]:
        yield Turn("user", load.results)
        yield Turn("system", tuple(map(ToolLoad, load.names)))
