"""Sentence embeddings on onnxruntime."""

import os
import re
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from toolmask.selection.encoder_files import PIN, EncoderFiles

Floats = NDArray[np.float32]

_CACHED_TEXTS = 20_000  # About 45 MB: two vectors for each tool of the largest catalog.
# Ids, paths and addresses say nothing about the language around them.
_IDENTIFIER = re.compile(r"(?<![!-~])[!-~]*[0-9@/_][!-~]*")
# Short words of most Latin-script languages are in an English vocabulary too.
_WORD_OR_FOREIGN_LETTER = re.compile(r"[a-zà-ɏ]{4,}|[^\W\d_a-zà-ɏ]")


class Encoder:
    def __init__(self, files: EncoderFiles) -> None:
        # onnxruntime sends usage events unless this is set before it is imported.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            files.model, options, providers=["CPUExecutionProvider"]
        )
        tokenizer = Tokenizer.from_file(files.tokenizer)
        tokenizer.padding = None
        tokenizer.truncation = Truncation(PIN["max_tokens"])
        self._tokenizer = tokenizer.compile()
        self.embed = lru_cache(maxsize=_CACHED_TEXTS)(self._embed)

    def _embed(self, text: str) -> Floats:
        """A unit vector. Never batched: int8 scales are per batch, so neighbours would move it."""
        ids = np.array([self._tokenizer.encode(text.encode(errors="replace").decode()).ids], "i8")
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        return unit(self._session.run(None, inputs)[0][0].mean(axis=0))

    def can_read(self, text: str) -> bool:
        """Whether at least half of the words are in the encoder's English vocabulary."""
        words = _WORD_OR_FOREIGN_LETTER.findall(_IDENTIFIER.sub(" ", text).lower())
        known = sum(w.isascii() and self._tokenizer.token_to_id(w) is not None for w in words)
        return 2 * known >= len(words)


def unit(vectors: Floats) -> Floats:
    lengths = np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
    return np.asarray(vectors / lengths, np.float32)
