"""The `-c name=value` settings, checked before anything is built."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from infra.tiers import TIERS, Tier
from toolmask.core.errors import SetupError
from toolmask.policy.rules import Policy

# Each keeps prompts within the region's own country.
_DEFAULT_MODELS = {
    "us-east-1": "us.anthropic.claude-haiku-5-5",
    "ap-northeast-1": "jp.anthropic.claude-haiku-5-5",
}


@dataclass(frozen=True)
class Config:
    region: str
    stage: str
    tier: Tier
    policy: str
    models: tuple[str, ...]
    architecture: str
    streaming: bool
    adapter_version: str
    emulator: bool
    artifact: str | None
    """A folder of the artifact bucket."""


def read_config(context: Callable[[str], object], region: str | None) -> Config:
    def text(name: str, default: str) -> str:
        value = context(name)
        if isinstance(value, list):
            return ",".join(value)
        return default if value is None else str(value).lower()

    def choice(name: str, choices: Collection[str], default: str) -> str:
        if (value := text(name, default)) not in choices:
            raise SetupError(f"-c {name}={value} is not valid; choose from {', '.join(choices)}")
        return value

    def matching(name: str, value: str, pattern: str, expected: str) -> str:
        if not re.fullmatch(pattern, value):
            raise SetupError(f"-c {name}={value} is not valid; give {expected}")
        return value

    def flag(name: str, default: str) -> bool:
        return choice(name, ("true", "false"), default) == "true"

    if not region:
        raise SetupError("no AWS region; set AWS_REGION, or use a profile that has one")
    models = text("models", _DEFAULT_MODELS.get(region, "")).replace(",", " ").split()
    if not models:
        raise SetupError(f"there is no default model for {region}; give -c models=ID[,ID...]")
    model_id = r"[a-z0-9-]+(\.[a-z0-9:-]+)+", "ids such as us.anthropic.claude-haiku-5-5"
    stage = r"[a-z][a-z0-9]{0,19}", "up to 20 letters and digits"
    version = text("adapterVersion", "30")
    folder = r"\w[\w.-]*(/\w[\w.-]*)*", "the name of a folder in the artifact bucket"
    artifact = str(context("artifact") or "").rstrip("/")
    emulator = flag("emulator", "false")
    return Config(
        region=region,
        stage=matching("stage", text("stage", "prod"), *stage),
        tier=TIERS[choice("tier", TIERS, "small")],
        policy=choice("policy", list(Policy), Policy.CHEAPEST),
        models=tuple(matching("models", model, *model_id) for model in dict.fromkeys(models)),
        architecture=choice("architecture", ("arm64", "x86_64"), "arm64"),
        streaming=flag("streaming", "true") and not emulator,
        adapter_version=matching("adapterVersion", version, r"\d+", "a layer version number"),
        emulator=emulator,
        artifact=matching("artifact", artifact, *folder) if artifact else None,
    )
