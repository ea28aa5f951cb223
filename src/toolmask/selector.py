"""The library's front door: the caller's own formats in, the caller's own definitions out."""

import copy
import logging
import os
import threading
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from toolmask.core.conversation import Conversation
from toolmask.core.selection import Reason, Selection
from toolmask.core.tool import Tool
from toolmask.formats.messages import read_conversation
from toolmask.formats.shapes import check_depth
from toolmask.formats.tools import read_tools, tool_list
from toolmask.selection.catalog import Catalog
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import locate_encoder
from toolmask.selection.ranker import DEFAULT_WEIGHTS, Ranking, rank

_log = logging.getLogger("toolmask")
_CACHED_CATALOGS = 16


@dataclass(slots=True)
class _SeenTools:
    definitions: list[Any]
    """A private copy, so that a caller's later edit is noticed."""
    tools: list[Tool]
    catalog: Catalog | None = None


class Selector:
    """Picks the tools for an agent's next step. Make one and share it, between threads too."""

    version = "untrained"

    def __init__(
        self,
        *,
        encoder_dir: str | os.PathLike[str] | None = None,
        weights: Mapping[str, float] = DEFAULT_WEIGHTS,
    ) -> None:
        """Without `encoder_dir` or TOOLMASK_ENCODER_DIR, the encoder is downloaded once."""
        folder = encoder_dir or os.environ.get("TOOLMASK_ENCODER_DIR")
        self._encoder = Encoder(locate_encoder(Path(folder) if folder else None))
        self._weights = weights
        self._seen: deque[_SeenTools] = deque(maxlen=_CACHED_CATALOGS)
        self._lock = threading.Lock()

    def select(self, messages: Any, tools: Any, *, always: Collection[str] = ()) -> Selection:
        """Rank `tools` for the step that follows `messages`, and keep the likely ones.

        `messages` are OpenAI or Converse messages, or one string. `tools` are OpenAI, Converse or
        MCP definitions. Tools named in `always` are never hidden. Raises InputError if the input
        cannot be read; any other failure is logged, and shows every tool.
        """
        if not isinstance(messages, Conversation):
            messages = read_conversation(messages)
        definitions = tool_list(tools)
        seen = self._recognise(definitions)
        ranking = self._rank(messages, seen)
        shown, hidden = [], set()
        for tool, likely in zip(seen.tools, ranking.shown.tolist(), strict=True):
            if likely or tool.name in always:
                shown.append(tool)
            else:
                hidden.add(tool.position)
        probabilities = ranking.probabilities.tolist()
        best_first = np.argsort(-ranking.probabilities, kind="stable").tolist()
        return Selection(
            tools=[entry for position, entry in enumerate(definitions) if position not in hidden],
            ranking=[(seen.tools[row].name, probabilities[row]) for row in best_first],
            reason=ranking.reason,
            names=[tool.name for tool in shown],
            offered=[tool.name for tool in seen.tools],
            tokens_offered=sum(tool.tokens for tool in seen.tools),
            tokens_shown=sum(tool.tokens for tool in shown),
        )

    def _recognise(self, definitions: list[Any]) -> _SeenTools:
        # Comparing with a copy is many times faster than hashing or parsing the definitions.
        with self._lock:
            for index, seen in enumerate(self._seen):
                if seen.definitions == definitions:
                    del self._seen[index]
                    break
            else:
                check_depth(definitions, "tools")
                private = copy.deepcopy(definitions)
                seen = _SeenTools(private, read_tools(private))
            self._seen.appendleft(seen)
        return seen

    def _rank(self, conversation: Conversation, seen: _SeenTools) -> Ranking:
        if not seen.tools:
            return Ranking.show_all(np.zeros(0, np.float32), Reason.NO_TOOLS)
        try:
            seen.catalog = seen.catalog or Catalog(seen.tools, self._encoder)
            return rank(conversation, seen.catalog, self._weights)
        except Exception as error:
            # The type alone: an error's text may quote the prompt.
            _log.error("ranking failed with %s; showing every tool", type(error).__name__)
            even = np.full(len(seen.tools), 1 / len(seen.tools), np.float32)
            return Ranking.show_all(even, Reason.SELECTOR_FAILED)
