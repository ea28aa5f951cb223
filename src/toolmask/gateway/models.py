"""Which models may be named, and what each name stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.model import Upstream
from toolmask.core.profile import ModelProfile
from toolmask.core.shapes import quoted
from toolmask.formats.openai import model_entry
from toolmask.models.profiles import ModelProfiles

ANY_MODEL = "*"


@dataclass(frozen=True, slots=True)
class Models:
    allowed: Sequence[str]
    """Patterns; any model, if empty."""
    aliases: Mapping[str, str]
    profiles: ModelProfiles

    def allows(self, model: str) -> bool:
        matches = (fnmatchcase(name, pattern) for name in _names(model) for pattern in self.allowed)
        return not self.allowed or any(matches)

    def check(self, model: str) -> None:
        if not self.allows(model):
            allowed = ", ".join(self.allowed)
            raise RequestError(403, f"the model {quoted(model)} is not allowed here; use {allowed}")

    def alias(self, model: str) -> str | None:
        names = (*_names(model), ANY_MODEL)
        return next((self.aliases[name] for name in names if name in self.aliases), None)

    def profile(self, model: str) -> ModelProfile:
        alias = self.alias(model)
        # An application inference profile is the same model, under an ARN that does not say so.
        return self.profiles.of(alias if alias and not alias.startswith("arn:") else model)

    async def entries(self, upstream: Upstream, credentials: Mapping[str, str]) -> list[Json]:
        named = [model for model in self.allowed if not set(model) & set("*?[")]
        is_open = len(named) < len(self.allowed) or not named
        known = await upstream.models(credentials) if is_open else []
        ours = map(model_entry, (*named, *(name for name in self.aliases if name != ANY_MODEL)))
        entries = {entry["id"]: entry for entry in (*ours, *known)}
        return [entry for model, entry in entries.items() if self.allows(model)]


def _names(model: str) -> tuple[str, str]:
    """An inference profile's ARN ends in its id."""
    return model, model.rpartition("/")[2] if model.startswith("arn:") else model
