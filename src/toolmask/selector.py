"""The library's front door: the caller's own formats in, the caller's own definitions out."""

import copy
import logging
import os
import threading
from collections import deque
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from toolmask.core.conversation import Conversation
from toolmask.core.errors import SetupError
from toolmask.core.model import TextModel
from toolmask.core.selection import Reason, Selection
from toolmask.formats.messages import read_conversation
from toolmask.formats.shapes import check_depth
from toolmask.formats.tools import read_tools, tool_list
from toolmask.selection.artifact import Artifact, read_artifact
from toolmask.selection.catalog import Catalog
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import DEFAULT_ENCODER, locate_encoder
from toolmask.selection.methods.loading import load_method
from toolmask.selection.methods.method import Ranking

_log = logging.getLogger("toolmask")
_CACHED_CATALOGS = 16
_NO_RECOMMENDER = "less-is-more has no Recommender model, so it matches the user's own text"

StrPath = str | os.PathLike[str]


class _SeenTools:
    def __init__(self, definitions: list[Any]) -> None:
        check_depth(definitions, "tools")
        self.definitions = copy.deepcopy(definitions)  # So that a caller's later edit is noticed.
        self.tools = read_tools(self.definitions)
        self.names = np.array([tool.name for tool in self.tools], object)
        self.positions = np.array([tool.position for tool in self.tools], int)
        self.tokens = np.array([tool.tokens for tool in self.tools], int)
        self.catalog: Catalog | None = None


class Selector:
    """Picks the tools for an agent's next step. Make one and share it, between threads too."""

    def __init__(
        self,
        *,
        encoder: str | Encoder | None = None,
        encoder_dir: StrPath | None = None,
        artifact: Artifact | None = None,
        recommender: TextModel | None = None,
    ) -> None:
        """Untrained, unless given an artifact; see `load`.

        Without `encoder_dir` or TOOLMASK_ENCODER_DIR, the default encoder is downloaded once.
        """
        name = encoder.files.spec.name if isinstance(encoder, Encoder) else encoder
        self.artifact = artifact or Artifact.untrained(name or DEFAULT_ENCODER)
        if name not in (None, self.artifact.encoder):
            raise SetupError(f"the artifact needs the encoder {self.artifact.encoder}, not {name}")
        if not isinstance(encoder, Encoder):
            folder = self.artifact.encoder_dir or encoder_dir
            folder = folder or os.environ.get("TOOLMASK_ENCODER_DIR")
            files = locate_encoder(self.artifact.encoder, Path(folder) if folder else None)
            encoder = Encoder(files, self.artifact.known_vectors)
        self._encoder = encoder
        self._method = load_method(self.artifact, encoder, recommender)
        self.version = self.artifact.version
        self.note = (
            _NO_RECOMMENDER if self.artifact.method == "less-is-more" and not recommender else None
        )
        self._seen: deque[_SeenTools] = deque(maxlen=_CACHED_CATALOGS)
        self._lock = threading.Lock()

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        encoder_dir: StrPath | None = None,
        recommender: TextModel | None = None,
    ) -> "Selector":
        """From a folder that `toolmask train` wrote. Only `less-is-more` asks a `recommender`."""
        artifact = read_artifact(Path(path))
        return cls(artifact=artifact, encoder_dir=encoder_dir, recommender=recommender)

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
        shown = ranking.shown | np.isin(seen.names, [*always]) if always else ranking.shown
        kept = np.ones(len(definitions), bool)
        kept[seen.positions] = shown
        best_first = np.argsort(-ranking.probabilities, kind="stable")
        names, probabilities = seen.names[best_first], ranking.probabilities[best_first]
        return Selection(
            tools=[definitions[position] for position in kept.nonzero()[0].tolist()],
            ranking=list(zip(names.tolist(), probabilities.tolist(), strict=True)),
            reason=ranking.reason,
            names=seen.names[shown].tolist(),
            offered=seen.names.tolist(),
            tokens_offered=int(seen.tokens.sum()),
            tokens_shown=int(seen.tokens[shown].sum()),
            usage=ranking.usage,
        )

    def _recognise(self, definitions: list[Any]) -> _SeenTools:
        # Comparing with a copy is many times faster than hashing or parsing the definitions.
        with self._lock:
            for index, seen in enumerate(self._seen):
                if seen.definitions == definitions:
                    del self._seen[index]
                    break
            else:
                seen = _SeenTools(definitions)
            self._seen.appendleft(seen)
        return seen

    def _rank(self, conversation: Conversation, seen: _SeenTools) -> Ranking:
        if not seen.tools:
            return Ranking.show_all(np.zeros(0, np.float32), Reason.NO_TOOLS)
        try:
            seen.catalog = seen.catalog or Catalog(seen.tools, self._encoder)
            return self._method.rank(conversation, seen.catalog)
        except Exception as error:
            # Not the error's text, which may quote the prompt.
            cause = f"{type(error).__name__} {getattr(error, 'status', '')}".strip()
            _log.error("ranking failed with %s; showing every tool", cause)
            even = np.full(len(seen.tools), 1 / len(seen.tools), np.float32)
            return Ranking.show_all(even, Reason.SELECTOR_FAILED)
