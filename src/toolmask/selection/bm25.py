"""BM25 over a catalog."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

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
        occurrences = defaultdict(list)
        for row, words in enumerate(documents):
            for word, count in Counter(words).items():
                occurrences[word].append((row, count))
        self.postings = {}
        for word, pairs in occurrences.items():
            rows, counts = np.array(pairs).T
            rarity = np.log1p((self._size - len(rows) + 0.5) / (len(rows) + 0.5))
            scores = rarity * counts * (_K1 + 1) / (counts + damping[rows]) / np.log1p(self._size)
            self.postings[word] = rows, scores.astype(np.float32)

    def scores(self, words: Iterable[str]) -> Floats:
        total = np.zeros(self._size, np.float32)
        # Summed in the text's order, not a set's, so that every process gets the same floats.
        for word in dict.fromkeys(words):
            if word in self.postings:
                rows, scores = self.postings[word]
                total[rows] += scores
        return total
