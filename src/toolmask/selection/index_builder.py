"""What is worked out once for a set of tools. A request need not wait for the slow part."""

import logging
import os
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain

import numpy as np

from toolmask.core.tool import ToolSet
from toolmask.selection.encoder import Encoder, Floats
from toolmask.selection.tool_index import ToolIndex, catalog_texts

_log = logging.getLogger("toolmask")
_TEXTS_AT_ONCE = 128  # Their vectors fit in one DynamoDB item.
_MOST_CORES = 8
# Catalogs take turns by parts, so that a huge one neither stalls others nor takes every core.
_TURN, _UNDER_WAY = threading.Semaphore(2), threading.Semaphore(32)


class IndexBuilder:
    def __init__(self, tools: ToolSet, encoder: Encoder) -> None:
        self._tools, self._encoder = list(tools.by_name.values()), encoder
        self.names = np.array(tools.names, object)
        self.positions = np.array([tool.position for tool in self._tools], int)
        self.tokens = np.array([tool.tokens for tool in self._tools], int)
        self.whole: ToolIndex | None = None
        self._by_words: ToolIndex | None = None
        self._embedding: threading.Thread | None = None
        self._lock = threading.Lock()

    def index(self, seconds: float | None = None) -> ToolIndex:
        """Gives the index, or one of words alone if the vectors take longer than `seconds`."""
        if self.whole:
            return self.whole
        with self._lock:
            if seconds is None or self._encoder.knows(catalog_texts(self._tools)):
                return self.whole or self._embed(is_awaited=True)
            due = time.monotonic() + seconds
            by_words = self._by_words = self._by_words or ToolIndex(
                self._tools, self._encoder, by_words=True
            )
            if not self._embedding and _UNDER_WAY.acquire(blocking=False):
                self._embedding = threading.Thread(target=self._embed_aside, daemon=True)
                self._embedding.start()
            embedding = self._embedding
        if embedding:
            embedding.join(due - time.monotonic())
        return self.whole or by_words

    def _embed_aside(self) -> None:
        try:
            self._embed()
        except Exception as error:
            _log.error("embedding a catalog failed with %s", type(error).__name__)
        finally:
            self._embedding = None
            _UNDER_WAY.release()

    def _embed(self, is_awaited: bool = False) -> ToolIndex:
        """Embeds on every core if the caller waits for it. A server keeps some for requests."""
        texts = [*catalog_texts(self._tools)]
        parts = [texts[at : at + _TEXTS_AT_ONCE] for at in range(0, len(texts), _TEXTS_AT_ONCE)]
        if is_awaited and not self._encoder.knows(texts):
            with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_CORES)) as pool:
                rows = [*pool.map(self._vectors, parts)]
        else:
            rows = [*map(self._vectors_in_turn, parts)]
        vectors = dict(zip(texts, chain(*rows), strict=True))
        self.whole = ToolIndex(self._tools, self._encoder, vectors.__getitem__)
        self._by_words = None
        return self.whole

    def _vectors_in_turn(self, texts: list[str]) -> Iterable[Floats]:
        with nullcontext() if self._encoder.knows(texts) else _TURN:
            return self._vectors(texts)

    def _vectors(self, texts: list[str]) -> Iterable[Floats]:
        encoder = self._encoder
        return [*map(encoder.embed, texts)] if encoder.knows(texts) else encoder.embed_tools(texts)
