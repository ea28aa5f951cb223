"""Which models may be named, and what each name stands for."""

import logging
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from cachetools import LRUCache, TTLCache

from toolmask.core.errors import RequestError
from toolmask.core.json_data import Json
from toolmask.core.profile import ModelProfile
from toolmask.core.shapes import quoted
from toolmask.models.names import ModelName
from toolmask.settings import Settings
from toolmask.upstreams.upstream import Upstream

ANY_MODEL = "*"
_PATTERN = set("*?[")
_log = logging.getLogger("toolmask")
_REMEMBERED, _LOOK_UP_AGAIN_SECONDS = 1024, 600


class Models:
    def __init__(self, settings: Settings, upstream: Upstream) -> None:
        self.allowed, self._aliases = settings.models, settings.aliases
        self._profiles, self._upstream = settings.profiles, upstream
        self._named_by = LRUCache[str, str](_REMEMBERED)
        self._unresolved: TTLCache[str, bool] = TTLCache(_REMEMBERED, _LOOK_UP_AGAIN_SECONDS)
        self._reported: set[str] = set()

    def allows(self, model: str, own: Sequence[str] | None = None) -> bool:
        """`own` are an agent's patterns, which narrow the list."""
        return all(
            any(fnmatchcase(name, pattern) for name in _names(model) for pattern in patterns)
            for patterns in (self.allowed, own)
            if patterns
        )

    def admitted(self, named: str, own: Sequence[str] | None = None) -> str:
        """Gives the model's id here. A client may name Claude as another service does."""
        model = named if self.alias(named) else self._upstream.model_id(named)
        if model != named and not self.allows(model, own):
            name = ModelName.of(named).name
            exact = (m for m in self.allowed if not _PATTERN & set(m) and self.allows(m, own))
            model = next((each for each in exact if ModelName.of(each).name == name), model)
            model = self._upstream.model_id(model)
        if not (self.allows(model, own) or self.allows(named, own)):
            allowed, whom = ", ".join(own or self.allowed), "for this key" if own else "here"
            raise RequestError(
                403, f"the model {quoted(named)} is not allowed {whom}; use {allowed}"
            )
        return model

    def alias(self, model: str) -> str | None:
        names = (*_names(model), ANY_MODEL)
        return next((self._aliases[name] for name in names if name in self._aliases), None)

    async def profile(self, model: str) -> ModelProfile:
        sent = self.alias(model) or model
        # An application inference profile is the same model, under an ARN that does not say so.
        profile = self._profiles.of(model if sent.startswith("arn:") else sent, sent)
        if not profile.is_known and (named := await self._resolved(sent)):
            return self._profiles.of(named, sent)
        return profile

    async def _resolved(self, model: str) -> str | None:
        if model not in self._named_by and model not in self._unresolved:
            if named := await self._upstream.named_by(model):
                self._named_by[model] = named
            else:
                self._unresolved[model] = True
        return self._named_by.get(model)

    def report_unknown(self, model: str) -> None:
        if model not in self._reported and len(self._reported) < _REMEMBERED:
            self._reported.add(model)
            advice = "allow bedrock:GetInferenceProfile, or " * model.startswith("arn:")
            _log.warning(
                "the model %r has no profile, so it is treated cautiously and may get no cache "
                "points and no cost; %sgive it one with --profiles",
                model[:200],
                advice,
            )

    async def entries(
        self, credentials: Mapping[str, str], own: Sequence[str] | None
    ) -> list[Json]:
        named = [model for model in self.allowed if not _PATTERN & set(model)]
        is_open = len(named) < len(self.allowed) or not named
        known = await self._upstream.models(credentials) if is_open else []
        ours = ({"id": name} for name in (*named, *self._aliases) if name != ANY_MODEL)
        entries = {entry["id"]: entry for entry in (*ours, *known)}
        return [entry for model, entry in entries.items() if self.allows(model, own)]


def _names(model: str) -> tuple[str, str]:
    """An inference profile's ARN ends in its id."""
    return model, model.rpartition("/")[2] if model.startswith("arn:") else model
