"""Text as the encoder and the word index take it."""

import re

import Stemmer

PASSAGE_CHARS = 700  # Fits the encoder's window.
_MIDDLE_PASSAGES = 4
_EDGE_CHARS = 240
_SENTENCE_BREAK = re.compile(r"(?<=[.?!])\s+|\n+")
_NAME_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[_.\-]+")
_WORD = re.compile(r"[^\W_]+")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a am an and are as at be by can could do does for from had has have i if in is it its me "
        "my no not of on or our please should so that the then there this to was we what which "
        "will with would yes you your",
    )
)


def spaced(name: str) -> str:
    """`getOrder_status` becomes `get Order status`."""
    return _NAME_BREAK.sub(" ", name)


def stems(text: str) -> list[str]:
    words = [word for word in _WORD.findall(spaced(text).lower()) if word not in _STOP_WORDS]
    # A stemmer is cheap to make, and must not be shared between threads.
    result: list[str] = Stemmer.Stemmer("english", 0).stemWords(words)
    return result


def passages(text: str) -> tuple[str, ...]:
    """A short text whole; of a long one, evenly spread windows and the sentence at each end.

    A request usually stands before or after whatever was pasted with it, and would drown in a
    window of that.
    """
    text = text.strip()
    spare = len(text) - PASSAGE_CHARS
    if spare <= 0:
        return (text,)
    gaps = min(len(text) // PASSAGE_CHARS, _MIDDLE_PASSAGES + 1)
    starts = (spare * i // gaps for i in range(gaps + 1))
    return (
        *(text[start : start + PASSAGE_CHARS] for start in starts),
        _SENTENCE_BREAK.split(text[:_EDGE_CHARS])[0],
        _SENTENCE_BREAK.split(text[-_EDGE_CHARS:])[-1],
    )
