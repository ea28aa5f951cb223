"""What a tool's name alone says of it: its server, its verb, and whether it is a general tool."""

import re
from collections.abc import Sequence

import numpy as np

from toolmask.core.tool import server_of
from toolmask.selection.bm25 import Bm25
from toolmask.selection.encoder import Floats
from toolmask.selection.text import name_text, stems

_VERBS = [
    frozenset(stems(verbs))
    for verbs in (
        "check describe fetch find get list lookup query read retrieve search show view display",
        "add create new make post send write publish open insert generate book place",
        "update edit change modify set rename move replace fix",
        "delete remove cancel drop clear close",
    )
]
_WRITER = re.compile(r"(write|create|save) (text )?file")
# Agents reach for these on the way to anything, so a request seldom describes them.
_GENERAL = re.compile(
    rf"{_WRITER.pattern}|(read|view|open) (text |multiple )?files?|get (text )?file contents?"
    r"|list (dir|directory|files)|search files|glob|ls|(\w+ )?navigate"
    r"|(web )?fetch( (url|web ?page|page|html|markdown|txt))?"
    r"|.*(web|google|bing|internet) search|search (the )?web"
)
_PATH = (
    r"(?<![\w/:])[~.]{0,2}/[\w.-]|\w\.(md|txt|csv|json|ya?ml|py|js|ts|html|log|xml|toml|sh|sql)\b"
)
_SAVING = re.compile(
    rf"\b(save|write|put|store|export|dump|output|create|generate)\b.{{0,200}}?({_PATH}|\bfile\b)",
    re.IGNORECASE | re.DOTALL,
)


class ToolKinds:
    def __init__(self, names: Sequence[str]) -> None:
        servers = [server_of(name) for name in names]
        own = [name_text(name.rpartition("__")[2] or name) for name in names]
        words = [[*dict.fromkeys(stems(text))] for text in own]
        self._servers = np.unique(servers, return_inverse=True)[1]
        self._has_server = np.array([*map(bool, servers)], np.float32)
        self._verbs = np.array([_verb_class(each) for each in words])
        self._postings, self._lengths = Bm25(words).postings, np.array([*map(len, words)])
        self._writers = np.array([bool(_WRITER.fullmatch(t.lower())) for t in own], np.float32)
        self.general = np.array([bool(_GENERAL.fullmatch(t.lower())) for t in own], np.float32)
        self.lookups = (self._verbs == 0).astype(np.float32)
        sizes = np.log(np.bincount(self._servers)[self._servers]) / 3
        # Tools with no server count as those of a usual one, so a mixed catalog favours neither.
        usual = sizes @ self._has_server / max(self._has_server.sum(), 1)
        self.server_size: Floats = ((sizes - usual) * self._has_server).astype(np.float32)

    def beside(self, rows: Sequence[int]) -> Floats:
        """Gives the tools of these tools' servers."""
        used = np.zeros(len(self._servers), np.float32)
        used[self._servers[[*rows]]] = 1
        marks: Floats = used[self._servers] * self._has_server
        return marks

    def asked_for(self, text: str, words: Sequence[str]) -> Floats:
        """Three rows: the text has a verb like the tool's, has its whole name, asks for a file."""
        said, matched = set(words), np.zeros(len(self._servers))
        for word in said.intersection(self._postings):
            matched[self._postings[word][0]] += 1
        verbs = np.array([*(not said.isdisjoint(each) for each in _VERBS), False])
        whole = (matched == self._lengths) & (matched > 0)
        writers = self._writers * bool(_SAVING.search(text))
        return np.array([verbs[self._verbs], whole, writers], np.float32)


def _verb_class(words: Sequence[str]) -> int:
    classes = (number for word in words for number, verbs in enumerate(_VERBS) if word in verbs)
    return next(classes, len(_VERBS))
