"""Reads `-c name=value` settings, with errors that give the valid choices."""

import re
from collections.abc import Collection, Mapping

from toolmask.core.errors import SetupError


class Settings:
    def __init__(self, context: Mapping[str, object]) -> None:
        self._context = context
        self._known: list[str] = []

    def text(self, name: str, default: str = "") -> str:
        self._known.append(name)
        value = self._context.get(name)
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return default if value is None else str(value)

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        if (value := self.text(name, default).lower()) not in choices:
            raise invalid(name, value, f"choose from {', '.join(choices)}")
        return value

    def flag(self, name: str, default: bool) -> bool:
        return self.choice(name, ("true", "false"), str(default)) == "true"

    def matching(self, name: str, pattern: str, expected: str, default: str = "") -> str:
        """Reads a setting that must match. It is empty if it is not set and has no default."""
        value = self.text(name, default)
        if (value or default) and not re.fullmatch(pattern, value):
            raise invalid(name, value, f"give {expected}")
        return value

    def required(self, name: str, pattern: str, expected: str) -> str:
        if not (value := self.matching(name, pattern, expected)):
            raise SetupError(f"-c {name}= is needed; give {expected}")
        return value

    def refuse(self, names: Collection[str], needed: str) -> None:
        """Refuses the settings that this form of the stack would ignore."""
        for name in names:
            if self.text(name):
                raise SetupError(f"-c {name} needs {needed}")

    def listed(self, name: str, pattern: str, expected: str, default: str = "") -> tuple[str, ...]:
        values = self.text(name, default).replace(",", " ").split()
        for value in values:
            if not re.fullmatch(pattern, value):
                raise invalid(name, value, f"give {expected}")
        return tuple(dict.fromkeys(values))

    def number(self, name: str, default: int) -> int:
        return int(self.matching(name, r"[1-9]\d{0,11}", "a whole number above 0", str(default)))

    def refuse_unknown(self) -> None:
        """Refuses what is left once all are read. CDK's own names have punctuation."""
        for name in self._context:
            is_ours = re.fullmatch(r"\w+", name) or _plain(name) in map(_plain, self._known)
            if is_ours and name not in self._known:
                raise SetupError(
                    f"-c {name} is no setting; choose from {', '.join(sorted({*self._known}))}"
                )


def invalid(name: str, value: str, advice: str) -> SetupError:
    return SetupError(f"-c {name}={value} is not valid; {advice}")


def _plain(name: str) -> str:
    return name.replace("-", "").lower()
