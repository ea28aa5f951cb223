"""The library's front door: the caller's own formats in, the caller's own definitions out."""

import logging
import os
import threading
import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from toolmask.core.cache import SharedCache
from toolmask.core.conversation import Conversation
from toolmask.core.errors import SetupError
from toolmask.core.model import TextModel
from toolmask.core.selection import Reason, Selection
from toolmask.core.tool import Names, ToolSet
from toolmask.protocols.catalogs import Catalogs
from toolmask.protocols.conversations import read_conversation
from toolmask.protocols.tools import tool_list
from toolmask.selection.artifact import Artifact, read_artifact
from toolmask.selection.contributions import contributions
from toolmask.selection.counts import Counts, Sighting
from toolmask.selection.encoder import Encoder
from toolmask.selection.encoder_files import DEFAULT_ENCODER, locate_encoder
from toolmask.selection.habits import corrected
from toolmask.selection.index_builder import IndexBuilder
from toolmask.selection.methods.registry import load_method

_log = logging.getLogger("toolmask")
_NO_RECOMMENDER = "less-is-more has no Recommender model, so it matches the user's own text"
_COUNTED_STEPS = 50_000

StrPath = str | os.PathLike[str]


class Selector:
    """Picks the tools for an agent's next step. Make one and share it, between threads too."""

    def __init__(
        self,
        *,
        encoder: str | Encoder | None = None,
        encoder_dir: StrPath | None = None,
        artifact: Artifact | None = None,
        recommender: TextModel | None = None,
        cache: SharedCache | None = None,
        tool_cache: SharedCache | None = None,
        counts: Counts | None = None,
    ) -> None:
        """Untrained, unless given an artifact; see `load`.

        Without `encoder_dir` or TOOLMASK_ENCODER_DIR, the default encoder is downloaded once.
        `counts` are those that an earlier selector has learned.
        """
        name = encoder.files.spec.name if isinstance(encoder, Encoder) else encoder
        self.artifact = artifact or Artifact.untrained(name or DEFAULT_ENCODER)
        if name not in (None, self.artifact.encoder):
            raise SetupError(f"the artifact needs the encoder {self.artifact.encoder}, not {name}")
        if not isinstance(encoder, Encoder):
            folder = self.artifact.encoder_dir or encoder_dir
            folder = folder or os.environ.get("TOOLMASK_ENCODER_DIR")
            files = locate_encoder(self.artifact.encoder, Path(folder) if folder else None)
            encoder = Encoder(files, self.artifact.known_vectors, cache, tool_cache)
        self._encoder = encoder
        self._method = load_method(self.artifact, encoder, recommender)
        self._untrained = Artifact.untrained(self.artifact.encoder).untrained_method
        self.version = self.artifact.version
        self.note = (
            _NO_RECOMMENDER if self.artifact.method == "less-is-more" and not recommender else None
        )
        self.counts = counts or Counts()
        self._counted = LRUCache[int, bool](_COUNTED_STEPS)
        self._lock = threading.Lock()
        self._catalogs = Catalogs()
        self._builders: WeakKeyDictionary[ToolSet, IndexBuilder] = WeakKeyDictionary()

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        encoder_dir: StrPath | None = None,
        recommender: TextModel | None = None,
        counts: Counts | None = None,
    ) -> "Selector":
        """Loads a folder that `toolmask train` wrote. Only `less-is-more` asks a `recommender`."""
        artifact = read_artifact(Path(path))
        return cls(
            artifact=artifact, encoder_dir=encoder_dir, recommender=recommender, counts=counts
        )

    def check(self) -> None:
        """Raises SetupError unless it can rank. Checksums show only that the files are whole."""
        if self.artifact.method == "less-is-more" and not self.note:
            return  # It would cost a call of the Recommender.
        name = next(iter(self.artifact.tools), "greet")  # Another's tool would not try its weights.
        if self.select("Hello", [{"name": name}]).reason is Reason.SELECTOR_FAILED:
            raise SetupError(f"the artifact {self.version} opens, but cannot rank")

    def select(self, messages: Any, tools: Any, *, always: Collection[str] = ()) -> Selection:
        """Rank `tools` for the step that follows `messages`, and keep the likely ones.

        `messages` are OpenAI or Converse messages, or one string. `tools` are OpenAI, Converse or
        MCP definitions. Tools named in `always` are never hidden. Raises InputError if the input
        cannot be read; any other failure is logged, and shows every tool.
        """
        if not isinstance(messages, Conversation):
            messages = read_conversation(messages)
        definitions = tool_list(tools)
        offered = self._catalogs.read(definitions).tools
        return self.select_from(messages, definitions, offered, always, self.counts)

    def explain(self, messages: Any, tools: Any) -> dict[str, dict[str, float]]:
        """Tells what each signal adds to each tool's log probability, against the average tool."""
        conversation = (
            messages if isinstance(messages, Conversation) else read_conversation(messages)
        )
        ranking = self.select(conversation, tools).ranking
        offered = self._catalogs.read(tool_list(tools)).tools
        if not ranking:
            return {}
        catalog = self._builders[offered].index()
        return contributions(self.artifact, conversation.without_reminders(), catalog, ranking)

    def learn(self, messages: Any, tools: Any) -> None:
        """Count the calls in a conversation, finished or not, so that later rankings are better.

        Only the names of `tools` are kept. A call that was given before is not counted again.
        """
        if not isinstance(messages, Conversation):
            messages = read_conversation(messages)
        offered, earlier, step = self._catalogs.read(tool_list(tools)).tools, list[Names](), 0
        for message in messages.messages:
            if message.role != "system":
                step = hash((step, message, message.ids))
            if calls := offered.known(message.calls):
                with self._lock:
                    is_new, self._counted[step] = step not in self._counted, True
                if is_new:
                    self.counts.add(Sighting.of(earlier, calls, time.time()))
                earlier.append(calls)

    def read(self, text: str, tools: ToolSet) -> None:
        """Matches a message with the tools now, so that a later ranking finds that in the cache."""
        if (builder := self._builders.get(tools)) and builder.whole:
            builder.whole.match(text)

    def select_from(
        self,
        conversation: Conversation,
        definitions: list[Any],
        tools: ToolSet,
        always: Collection[str] = (),
        counts: Counts | None = None,
        embedding_seconds: float | None = None,
    ) -> Selection:
        """`select` for the gateway, which has read its input and cannot wait for a new catalog."""
        if not tools.names:
            return Selection.unranked(definitions, tools, Reason.NO_TOOLS)
        conversation, usual = conversation.without_reminders(), counts.front if counts else ()
        seen = self._builders.get(tools) or self._builders.setdefault(
            tools, IndexBuilder(tools, self._encoder)
        )
        try:
            catalog = seen.index(embedding_seconds)
            if catalog.by_words:
                words = self._untrained.rank(conversation, catalog)
                ranking = replace(words, shown=np.ones_like(words.shown), reason=Reason.NEW_CATALOG)
            else:
                ranking = self._method.rank(conversation, catalog)
            learned_from = counts.conversations if counts and ranking.trust_in_counts else 0
            if counts and learned_from:
                ranking = corrected(ranking, conversation.calls, counts, catalog)
        except Exception as error:
            # Not the error's text, which may quote the prompt.
            cause = f"{type(error).__name__} {getattr(error, 'status', '')}".strip()
            _log.error("ranking failed with %s; showing every tool", cause)
            return Selection.unranked(definitions, tools, Reason.SELECTOR_FAILED)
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
            offered=list(tools.names),
            tokens_offered=tools.tokens,
            tokens_shown=int(seen.tokens[shown].sum()),
            usage=ranking.usage,
            level=ranking.level,
            is_calibrated=ranking.is_calibrated,
            called_for=[tools.names[row] for row in sorted({*ranking.called_for}) if shown[row]],
            learned_from=learned_from,
            usual=usual,
        )
