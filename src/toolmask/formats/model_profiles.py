"""The profiles that toolmask ships, with a user's own laid over them."""

import json
import re
from dataclasses import fields, replace
from importlib.resources import files
from typing import Any, Literal, get_args, get_origin

from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.profile import ModelProfile
from toolmask.formats.shapes import expect, quoted

_SHIPPED: dict[str, Json] = json.loads(
    files(__package__).joinpath("model_profiles.json").read_bytes()
)
_TYPES: dict[str, Any] = {field.name: field.type for field in fields(ModelProfile)}
_ID_ENDINGS = {"anthropic.claude-haiku-4-5": "-20251001-v1:0"}
_GLOBAL = re.compile(r"(^|/)global\.")


class ModelProfiles:
    def __init__(self, own: object = None) -> None:
        """`own` is the content of a `--profiles` file."""
        self._own = {} if own is None else expect(own, dict, "the profiles file")
        for model, settings in self._own.items():
            where = f"the profile {quoted(model)}"
            for name, value in expect(settings, dict, where).items():
                _check(name, value, where)

    def of(self, model: str) -> ModelProfile:
        shipped, own = _matching(_SHIPPED, model), _matching(self._own, model)
        profile = ModelProfile(**(shipped[-1] if shipped else {}))
        if not _GLOBAL.search(model):
            prices = {name: getattr(profile, name) for name in ("input_price", "output_price")}
            factor = profile.regional_factor
            profile = replace(profile, **{n: p and p * factor for n, p in prices.items()})
        for settings in own:
            profile = replace(profile, **settings)
        return profile


def profile_ids(region: str) -> list[str]:
    """The inference profiles of the Claude models that have a shipped price."""
    prefix = "us" if region.startswith("us-") else "global"
    names = [name for name in _SHIPPED if "claude" in name and "input_price" in _SHIPPED[name]]
    return [f"{prefix}.{name}{_ID_ENDINGS.get(name, '')}" for name in names]


def _matching(profiles: dict[str, Json], model: str) -> list[Json]:
    """By any name within the id, longest last, so that prefixes, versions and ARNs all match."""
    return [profiles[name] for name in sorted(profiles, key=len) if name in model]


def _check(name: str, value: object, where: str) -> None:
    if name not in _TYPES or name == "regional_factor":
        known = ", ".join(name for name in _TYPES if name != "regional_factor")
        raise InputError(f"{where} has the unknown field {quoted(name)}; use {known}")
    options = get_args(_TYPES[name]) or (_TYPES[name],)
    if get_origin(_TYPES[name]) is Literal:
        fits, expected = value in options, f"one of {', '.join(options)}"
    elif bool in options:
        fits, expected = type(value) in options, "true or false"
    else:
        fits = type(value) in (*options, int) and not (isinstance(value, int | float) and value < 0)
        expected = f"a {'number' if float in options else 'whole number'}, 0 or more"
    if not fits:
        raise InputError(f"{name} in {where} must be {expected}")
