"""The profiles that toolmask ships, with a user's own laid over them."""

import json
import re
from dataclasses import fields
from functools import lru_cache
from importlib.resources import files
from typing import Any, get_args

from toolmask.carriers.registry import CARRIERS, LIST
from toolmask.core.errors import InputError
from toolmask.core.json_data import Json
from toolmask.core.profile import ModelProfile
from toolmask.core.shapes import expect, quoted
from toolmask.models.names import ModelName

_QUIRKS: Json = json.loads(files(__package__).joinpath("quirks.json").read_bytes())
_PRICES: Json = json.loads(files(__package__).joinpath("prices.json").read_bytes())
_TYPES: dict[str, Any] = {
    f.name: f.type for f in fields(ModelProfile) if f.name not in ("is_known", "is_claude")
}
_SIZE = re.compile(r"(?<![a-z\d.])e?(\d+(?:\.\d+)?)b(?![a-z])")
_SMALL_BILLIONS, _LARGE_BILLIONS = 4, 27
# What a later Claude is least likely to refuse, or to lose its reasoning by.
_CAUTIOUS = {"thinking": "always", "binds_thinking": True, "forced_choice": False}
_LISTED = (
    *("claude-haiku-4-5-20251001-v1:0", "claude-haiku-5-5", "claude-sonnet-4-6"),
    *("claude-sonnet-5", "claude-sonnet-5-5", "claude-sonnet-5-6"),
)


class ModelProfiles:
    def __init__(self, own: object = None) -> None:
        """`own` is the content of a `--profiles` file."""
        self._own = {} if own is None else expect(own, dict, "the profiles file")
        for model, settings in self._own.items():
            where = f"the profile {quoted(model)}"
            for name, value in expect(settings, dict, where).items():
                _check(name, value, where)
        self.of = lru_cache(maxsize=1024)(self._profile)

    def _profile(self, model: str, also_named: str = "") -> ModelProfile:
        """`also_named` is an id for the same model that only a user's own profile may match."""
        settings = _shipped(model)
        for name in sorted(self._own, key=len):
            if name in model or name in also_named:
                settings |= _implied(self._own[name], settings) | self._own[name]
        return ModelProfile(**settings)


def _implied(own: Json, earlier: Json) -> Json:
    """Gives what a user's profile says without naming it."""
    implied, carrier = {"is_known": True}, own.get("carrier")
    if carrier in CARRIERS:
        implied["searches"] = True
    if "binds_thinking" not in earlier:  # The id does not say what model it is.
        if own.get("binds_thinking") is not None:
            implied["is_claude"] = True
        elif carrier == LIST.name:
            implied["binds_thinking"] = False
    return implied


def profile_ids(region: str) -> list[str]:
    """Bedrock's inference profiles of the usual Claude models."""
    prefix = "us" if region.startswith("us-") else "global"
    return [f"{prefix}.anthropic.{name}" for name in _LISTED]


def _shipped(model: str) -> Json:
    named = ModelName.of(model)
    prices = _prices(named.market, named.name)
    if not named.name.startswith("claude-"):
        quirks = _matching(_QUIRKS["others"], model)
        family = _by_size(named.name) | _matching(_QUIRKS["families"], model)
        is_known = bool(quirks or prices)
        unbound = {"binds_thinking": False} if is_known or family else {}
        return unbound | family | quirks | prices | {"is_known": is_known}
    line = "-".join(named.name.split("-")[:2])
    kin = line if line in _QUIRKS["claude"] else "claude-sonnet"
    quirks = dict(_QUIRKS["every claude"]) | {"is_claude": True}
    for version, changes in _QUIRKS["claude"][kin].items():  # Each holds what it changed.
        quirks |= changes
        if named.name == f"{kin}-{version}":
            own = quirks.pop("on bedrock", {})
            return quirks | (own if named.market != "direct" else {}) | prices | {"is_known": True}
    quirks.pop("on bedrock", None)
    cached = {"cache_read": _prices(named.market, f"{kin}-{version}")["cache_read"]}
    return quirks | _CAUTIOUS | cached | prices


def _matching(patterns: Json, model: str) -> Json:
    found = (each for pattern, each in patterns.items() if re.search(pattern, model.lower()))
    return {name: value for each in found for name, value in each.items()}


def _by_size(name: str) -> Json:
    """Large models ask for a tool that they lack, and small ones do not."""
    if not (size := _SIZE.search(name)) or _SMALL_BILLIONS < float(size[1]) < _LARGE_BILLIONS:
        return {}
    return {"searches": float(size[1]) >= _LARGE_BILLIONS}


def _prices(market: str, name: str) -> Json:
    """A model with one price on Bedrock is listed as regional, and a new one may not be listed."""
    markets = (market, "regional", "direct") if market != "direct" else (market,)
    return next((_PRICES[key] for each in markets if (key := f"{each}/{name}") in _PRICES), {})


def _check(name: str, value: object, where: str) -> None:
    if name not in _TYPES:
        raise InputError(f"{where} has the unknown field {quoted(name)}; use {', '.join(_TYPES)}")
    carriers = (*CARRIERS, LIST.name, "none")
    options = carriers if name == "carrier" else get_args(_TYPES[name]) or (_TYPES[name],)
    if isinstance(options[0], str):
        fits, expected = value in options, f"one of {', '.join(options)}"
    elif bool in options:
        fits, expected = type(value) in options, "true or false"
    else:
        fits = type(value) in (*options, int) and not (isinstance(value, int | float) and value < 0)
        expected = f"a {'number' if float in options else 'whole number'}, 0 or more"
    if not fits:
        raise InputError(f"{name} in {where} must be {expected}")
