"""Splits JSON Lines, a JSON array or a run of JSON values into records, as the text arrives."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from toolmask.core.errors import InputError
from toolmask.logs.files import UNDECODABLE
from toolmask.logs.wrappers import LISTS

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[\s\ufeff]*")  # Files joined with `cat` keep their byte-order marks.
_SEPARATOR, _SEPARATOR_IN_LINE = re.compile(r"[\s,]*"), re.compile(r"[ \t,]*")
_SPANS_LINES = re.compile(r"[^\n\r]*[\[{,][ \t]*[\n\r]")
# As CloudWatch Logs exports its events to S3.
_TIME_IN_FRONT = re.compile(r"(\d{4}-\d\d-\d\dT[\d:.]+Z (?=\{))?")
_WRAPPER = re.compile(rf'\{{\s*"({"|".join(LISTS)})"\s*:\s*\[')
_CHUNK, _LONGEST_RECORD = 2**20, 128 * 2**20
_LONGEST_WORD = len("-Infinity")

Found = tuple[int, Any]


def split_records(file: IO[str], name: str) -> Iterator[Found]:
    """Yields each record with its line, or an InputError for one that is cut or is not JSON."""
    text = _Text(file)
    has_lines = not (text.skip(_SPACE) and text.matches(_SPANS_LINES))
    while text.skip(_SPACE):
        try:
            text.skip(_TIME_IN_FRONT)
            if text.enter_long(_WRAPPER):
                yield from _array(text, has_lines=False)
                text.leave()
                continue
            yield from _array(text, has_lines) if text.take("[") else [text.value()]
        except _Broken as broken:
            if not has_lines and not broken.is_cut:  # No telling how many records follow it.
                raise InputError(f"{name}:{broken.line}: {broken}") from None
            yield broken.line, InputError(str(broken))
            if not has_lines:
                return
            text.pass_line()


def _array(text: "_Text", has_lines: bool) -> Iterator[Found]:
    """An array of messages is itself one record."""
    line, messages = text.line, list[Any]()
    while text.skip(_SEPARATOR_IN_LINE if has_lines else _SEPARATOR) and not text.take("]"):
        at, value = text.value()
        if messages or (isinstance(value, dict) and "role" in value):
            messages.append(value)
        else:
            yield at, value
    if text.is_over:
        raise _Broken(text.line, "not valid JSON: the array has no end", is_cut=True)
    if messages:
        yield line, next((m for m in messages if isinstance(m, InputError)), messages)


class _Broken(Exception):
    def __init__(self, line: int, cause: str, is_cut: bool = False) -> None:
        super().__init__(cause)
        self.line, self.is_cut = line, is_cut


class _Text:
    """A place in a file, of which only the record in hand is in memory."""

    def __init__(self, file: IO[str]) -> None:
        self._file, self._buffer, self._place = file, "", 0
        self.line, self.is_over = 1, False

    def skip(self, pattern: re.Pattern[str]) -> bool:
        """Tells whether anything follows."""
        while True:
            found = pattern.match(self._buffer, self._place)
            self._move(found.end() if found else self._place)
            if self._place < len(self._buffer):
                return True
            if not self._read():
                self.is_over = True
                return False

    def matches(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.match(self._buffer, self._place))

    def take(self, character: str) -> bool:
        is_there = self._buffer.startswith(character, self._place)
        self._place += is_there
        return is_there

    def enter_long(self, wrapper: re.Pattern[str]) -> bool:
        """Goes into the array of an object that is too long to hold, to read it bit by bit."""
        if not wrapper.match(self._buffer, self._place):
            return False
        while len(self._buffer) - self._place < 8 * _CHUNK:
            if not self._read():
                return False
        try:
            _DECODER.raw_decode(self._buffer, self._place)
        except (RecursionError, ValueError) as error:
            if len(self._buffer) - getattr(error, "pos", 0) < _CHUNK:
                return self.skip(wrapper)
        return False

    def leave(self) -> None:
        """Passes over the rest of that object."""
        self._buffer, self._place = '{"":0' + self._buffer[self._place :], 0
        self.value()

    def pass_line(self) -> None:
        """Only a newline ends a line: JSON strings may hold the other line separators."""
        while (end := self._buffer.find("\n", self._place)) < 0:
            self._place = len(self._buffer)
            if not self._read():
                return
        self._move(end + 1)

    def value(self) -> Found:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._place)
            except json.JSONDecodeError as error:
                is_open = error.msg.startswith("Unterminated")
                is_cut = is_open or len(self._buffer) - error.pos <= _LONGEST_WORD
                if is_cut and len(self._buffer) - self._place > _LONGEST_RECORD:
                    limit = f"a record is over the limit of {_LONGEST_RECORD >> 20} MiB"
                    raise _Broken(self.line, f"{limit}; export JSON Lines") from None
                if is_cut and self._read():
                    continue
                raise _Broken(self.line, f"not valid JSON: {error.msg}", is_cut) from None
            except (RecursionError, ValueError):
                raise _Broken(self.line, "nested too deeply, or a number is too long") from None
            if self._buffer.find(UNDECODABLE, self._place, end) >= 0:
                value = InputError("it has bytes that are not valid text; save the file as UTF-8")
            line = self.line
            self._move(end)
            return line, value

    def _move(self, place: int) -> None:
        self.line += self._buffer.count("\n", self._place, place)
        self._place = place

    def _read(self) -> bool:
        """Twice as much each time, so that a long record is parsed only a few times."""
        more = self._file.read(max(_CHUNK, len(self._buffer) - self._place))
        self._buffer, self._place = self._buffer[self._place :] + more, 0
        return bool(more)
