"""Reads logs into conversations, counting each call once."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from toolmask.core.errors import InputError
from toolmask.core.json_data import compact_json
from toolmask.core.logged import Logged, prefix_identities
from toolmask.core.progress import Progress, no_progress
from toolmask.core.shapes import check_depth
from toolmask.core.tool import Tool
from toolmask.logs.files import LogFiles
from toolmask.logs.kinds import Parsed, parse_record
from toolmask.logs.records import split_records
from toolmask.protocols.tools import read_tools, tool_list


@dataclass
class Logs:
    conversations: list[Logged] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    """All that the records offered, each in its latest wording."""
    records: int = 0
    left_out: int = 0


def read_logs(
    sources: Sequence[str],
    on_problem: Callable[[str], None],
    ignored: Collection[Path] = (),
    progress: Progress = no_progress,
) -> Logs:
    """`on_problem` is told the file, line and cause of each record that is left out."""
    files, logs, merger = LogFiles(sources, ignored), Logs(), _Merger()
    catalogs: dict[bytes, tuple[list[Any], dict[str, Tool]]] = {}
    for name in progress(files.names, "Reading"):
        for line, record in _records(files, name):
            logs.records += 1
            try:
                if isinstance(record, InputError):
                    raise record
                check_depth(record, "the record")
                parsed = parse_record(record, partial(files.side_file, log=name))
                key = hashlib.sha256(compact_json(parsed.tools).encode()).digest()
                if key not in catalogs:
                    read = read_tools(tool_list(parsed.tools))
                    catalogs[key] = parsed.tools, {tool.name: tool for tool in read}
            except InputError as error:
                logs.left_out += 1
                on_problem(f"{name}:{line}: {error}")
                continue
            definitions, tools = catalogs[key]  # One copy for all the records that share it.
            logs.tools |= tools
            logged = Logged(
                parsed.conversation, f"{name}:{line}", definitions or None, 0, parsed.masked
            )
            merger.add(logged, parsed)
    logs.conversations = merger.conversations()
    return logs


def _records(files: LogFiles, name: str) -> Iterator[tuple[int, Any]]:
    with files.open(name) as file:
        yield from split_records(file, name)


class _Merger:
    """Keeps the longest record of each conversation, in whatever order the records come."""

    def __init__(self) -> None:
        self._longest: dict[int, list[tuple[Logged, bool]]] = {}
        self._continued: set[int] = set()

    def add(self, logged: Logged, parsed: Parsed) -> None:
        *prefixes, whole = prefix_identities(logged.conversation)
        self._continued.update(prefixes)
        for prefix in prefixes:
            self._longest.pop(prefix, None)
        if whole not in self._continued:
            self._longest.setdefault(whole, []).append((logged, parsed.is_one_call))

    def conversations(self) -> list[Logged]:
        """Records of single calls that open alike are retries or forks, and share those steps."""
        conversations, counted = [], set[int]()
        for logged, is_one_call in (entry for alike in self._longest.values() for entry in alike):
            if is_one_call:
                prefixes = prefix_identities(logged.conversation)
                logged = replace(logged, start=sum(prefix in counted for prefix in prefixes))
                counted.update(prefixes)
            if logged.start < len(logged.conversation.messages):
                conversations.append(logged)
        return conversations
