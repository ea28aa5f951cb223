"""A layout as it is stored. It holds the model's searches, so only its conversation can open it."""

import json
import os
import zlib
from typing import Any

from toolmask.core.json_data import compact_json
from toolmask.core.layout import Block, Carrier, Insertion, Layout, Round

_FORMAT = b"\x01"
_NONCE_BYTES = 12


def packed(layout: Layout) -> bytes:
    past = [
        [
            [
                [r.loaded, [[b.kind, b.length, b.hidden, b.result] for b in r.blocks]]
                for r in i.rounds
            ],
            i.answer,
            i.number,
            i.turn,
        ]
        for i in layout.past
    ]
    return zlib.compress(
        compact_json([layout.carrier, layout.finder, layout.index, layout.front, past]).encode(), 1
    )


def sealed(content: bytes, secret: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return _FORMAT + nonce + bytes(_cipher(secret).encrypt(nonce, content, _FORMAT))


def opened(stored: bytes, secret: bytes) -> Layout:
    nonce, content = stored[1 : 1 + _NONCE_BYTES], stored[1 + _NONCE_BYTES :]
    text = zlib.decompress(_cipher(secret).decrypt(nonce, content, _FORMAT))
    carrier, finder, index, front, past = json.loads(text)
    insertions = (Insertion(tuple(map(_round, rounds)), *rest) for rounds, *rest in past)
    return Layout(Carrier(carrier), finder, index, tuple(front), tuple(insertions))


def _round(fields: Any) -> Round:
    return Round(tuple(fields[0]), tuple(Block(*block) for block in fields[1]))


def _cipher(secret: bytes) -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # Not at a cold start.

    return AESGCM(secret)
