"""A layout as it is stored. It holds the model's searches, so only its conversation can open it."""

import json
import os
import zlib
from functools import lru_cache
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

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
    index = _packed_index(layout.index)
    # With the usual tables, setting up takes several times as long as packing so little.
    packer = zlib.compressobj(1, wbits=12, memLevel=4)
    text = compact_json([layout.carrier, layout.finder, layout.front, past])
    rest = packer.compress(text.encode()) + packer.flush()
    return len(index).to_bytes(4) + index + rest


# The index is most of a layout, and the same in all conversations.
@lru_cache(maxsize=32)
def _packed_index(index: str) -> bytes:
    return zlib.compress(compact_json(index).encode())


@lru_cache(maxsize=32)
def _index(packed: bytes) -> str:
    return str(json.loads(zlib.decompress(packed)))


def sealed(content: bytes, secret: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return _FORMAT + nonce + AESGCM(secret).encrypt(nonce, content, _FORMAT)


def opened(stored: bytes, secret: bytes) -> Layout:
    nonce, content = stored[1 : 1 + _NONCE_BYTES], stored[1 + _NONCE_BYTES :]
    plain = AESGCM(secret).decrypt(nonce, content, _FORMAT)
    end = 4 + int.from_bytes(plain[:4])
    index, (carrier, finder, front, past) = (
        _index(plain[4:end]),
        json.loads(zlib.decompress(plain[end:])),
    )
    insertions = (Insertion(tuple(map(_round, rounds)), *rest) for rounds, *rest in past)
    return Layout(Carrier(carrier), finder, index, tuple(front), tuple(insertions))


def _round(fields: Any) -> Round:
    return Round(tuple(fields[0]), tuple(Block(*block) for block in fields[1]))
