"""Estimates of size in tokens. A text is JSON with no spaces between its values."""

import re

from toolmask.core.json_data import utf8_json

BYTES_PER_TOKEN = 4
MEDIA_TOKENS = 1500
"""An image or document counts no more than this, however many bytes it has."""
_LONG_STRING = MEDIA_TOKENS * BYTES_PER_TOKEN
_MEDIA_STARTS = ('"bytes":"', '"data":"', ";base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{200}")
_UNSEEN = re.compile(r'"(id|\w{1,12}(_id|Id)|signature)":"[^"]*"')
_SMALL_TOKEN = re.compile(r"\\u\w{4}|\\[nt]|[A-Z]?[a-z]{1,9}|[A-Z]{1,2}|[\d_]|[^\w\s]{1,3}")


def tokens(json_text: str) -> int:
    """Four bytes of UTF-8 to a token, in messages and tools alike."""
    text, media = _without_media(json_text)
    size = len(text)
    if "\\" in text:  # An escape of six characters stands for three bytes, or below U+1000 for two.
        size -= 3 * text.count("\\u") + text.count("\\u0")
    return -(-size // BYTES_PER_TOKEN) + media * MEDIA_TOKENS


def tokens_of(value: object) -> int:
    return tokens_in(utf8_json(value))


def tokens_in(json_bytes: bytes) -> int:
    return tokens(json_bytes.decode("latin-1"))  # A character for each byte.


def small_model_tokens(json_text: str) -> int:
    """Four bytes to a token is too few for digits, code and other scripts in a small model."""
    text, media = _without_media(json_text)
    return _SMALL_TOKEN.subn("", _UNSEEN.sub("", text))[1] + media * MEDIA_TOKENS


def _without_media(text: str) -> tuple[str, int]:
    """Looks at one place in each stretch that a picture would fill, not at every character."""
    kept, start, place = [], 0, _LONG_STRING
    while place < len(text):
        opening = text.rfind('"', place - _LONG_STRING, place) if _BASE64.match(text, place) else -1
        head = text[max(opening - 9, 0) : opening + 99]
        if opening >= 0 and any(mark in head for mark in _MEDIA_STARTS):
            place = text.find('"', place)
            if place - opening > _LONG_STRING:
                kept.append(text[start : opening + 1])
                start = place
            place = place if place >= 0 else len(text)
        place += _LONG_STRING
    return "".join([*kept, text[start:]]), len(kept)
