"""BM25 over a catalog."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from toolmask.selection.encoder import Floats

_K1 = 1.2
_B = 0.75


class Bm25:
    """Scores are divided by log(1 + documents), so one weight suits catalogs of any size."""

    def __init__(self, documents: Sequence[Sequence[str]]) -> None:
        self._size = len(documents)
        lengths = np.array([len(words) for words in documents])
        damping = _K1 * (1 - _B + _B * lengths / max(lengths.mean(), 1))
        ids: dict[str, int] = {}
        words = [ids.setdefault(word, len(ids)) for document in documents for word in document]
        places = np.repeat(np.arange(self._size), lengths)
        pairs, counts = np.unique(np.array(words, int) * self._size + places, return_counts=True)
        word_ids, rows = np.divmod(pairs, self._size)
        spread = np.bincount(word_ids, minlength=len(ids))
        rarity = np.log1p((self._size - spread + 0.5) / (spread + 0.5))[word_ids]
        scores = rarity * counts * (_K1 + 1) / (counts + damping[rows]) / np.log1p(self._size)
        scores, bounds = scores.astype(np.float32), pairwise([0, *spread.cumsum().tolist()])
        self.postings = {
            word: (rows[start:end], scores[start:end])
            for word, (start, end) in zip(ids, bounds, strict=True)
        }

    def scores(self, words: Iterable[str]) -> Floats:
        total = np.zeros(self._size, np.float32)
        # Summed in the text's order, not a set's, so that every process gets the same floats.
        for word in dict.fromkeys(words):
            if word in self.postings:
                rows, scores = self.postings[word]
                total[rows] += scores
        return total
