"""An entry as it is stored: compressed JSON under AES-GCM. docs/sessions.md gives the format."""

import os
import zlib

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from toolmask.core.json_data import loaded, utf8_json
from toolmask.core.session import Session
from toolmask.core.tool import Names
from toolmask.sessions.keys import Key

_FORMAT = b"\x02"
_NONCE_BYTES = 12
DAMAGED = (InvalidTag, LookupError, TypeError, ValueError, zlib.error)
"""What opening raises for an entry that is damaged, or of a later release."""


class Link(Struct, frozen=True, tag="link"):
    """Stands for the session that another key opens."""

    secret: bytes


class Loads(Struct, frozen=True, tag="loads"):
    """The tools that were loaded ahead of the answer to a prompt."""

    names: Names


Entry = Session | Link | Loads


def sealed(entry: Entry, key: Key) -> bytes:
    content, nonce = (
        zlib.compress(utf8_json(msgspec.to_builtins(entry)), 1),
        os.urandom(_NONCE_BYTES),
    )
    return _FORMAT + nonce + AESGCM(key.derived("cipher")).encrypt(nonce, content, _FORMAT)


def opened(stored: bytes, key: Key) -> Entry:
    content = zlib.decompress(decrypted(stored, key.derived("cipher"), _FORMAT))
    entry: Entry = msgspec.convert(loaded(content), Entry)
    return entry


def decrypted(stored: bytes, secret: bytes, version: bytes) -> bytes:
    if stored[:1] != version:
        raise ValueError("it is of another format")
    nonce, content = stored[1 : 1 + _NONCE_BYTES], stored[1 + _NONCE_BYTES :]
    return AESGCM(secret).decrypt(nonce, content, version)
