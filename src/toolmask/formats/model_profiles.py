"""How Bedrock's models differ, as data."""

import json
from dataclasses import dataclass
from importlib.resources import files


@dataclass(frozen=True, slots=True)
class ModelProfile:
    max_tokens: int | None = None
    """Sent when the client sets no limit, as Bedrock would reserve the model's maximum."""
    turn_thinking_off: bool = False
    """The model thinks by default, and an OpenAI client would not send the reasoning back."""
    forced_choice: bool = True


_PROFILES = json.loads(files(__package__).joinpath("model_profiles.json").read_bytes())


def model_profile(model: str) -> ModelProfile:
    """The longest known name within the id, so that prefixes, versions and ARNs all match."""
    name = max((name for name in _PROFILES if name in model), key=len, default=None)
    return ModelProfile(**_PROFILES.get(name, {}))
