"""The device's settings: variables in a file, which systemd reads too."""

import logging
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from toolmask.core.errors import SetupError

_log = logging.getLogger("toolmask")
_LINE = re.compile(r"^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", re.MULTILINE)
FRESH_SETTINGS = """# Any option of `toolmask serve`, as a variable.
# Then: sudo systemctl restart toolmask
TOOLMASK_UPSTREAM=http://127.0.0.1:8080/v1
"""


def changed_settings(text: str, changes: Mapping[str, str]) -> str:
    """The user's other lines stay as they are."""
    kept = [line for line in text.splitlines() if line.partition("=")[0].strip() not in changes]
    added = [f"{name}={shlex.quote(value)}" for name, value in changes.items()]
    return "".join(f"{line}\n" for line in (*kept, *added))


def variables(path: Path) -> dict[str, str]:
    """Reads variables as systemd does: a value is the rest of its line, unless it is quoted."""
    found = {}
    for name, value in _LINE.findall(read_settings(path)):
        try:
            found[name] = " ".join(shlex.split(value)) if value.startswith(("'", '"')) else value
        except ValueError as error:
            raise SetupError(f"{path}: the quotes of {name} are not closed") from error
    return found


def apply_settings(path: Path) -> None:
    """Variables that are already set win, as they are under systemd."""
    try:
        os.environ.update(variables(path) | dict(os.environ))
    except OSError as error:
        if "TOOLMASK_UPSTREAM" not in os.environ:
            _log.warning("going on without the settings in %s: %s", path, error.strerror)


def read_settings(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError as error:
        raise SetupError(f"{path} is not UTF-8; save it as that") from error


def write_settings(path: Path, text: str) -> None:
    """Writes the file for its owner alone, since it may hold keys."""
    (new := path.with_name(f".{path.name}")).touch(0o600)
    new.write_text(text, "utf-8")
    new.replace(path)
