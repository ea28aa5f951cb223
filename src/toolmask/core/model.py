"""A call to a model, and the service that answers it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from toolmask.core.json_data import Json

Wire = Literal["openai", "converse"]


@dataclass(frozen=True, slots=True)
class ModelCall:
    wire: Wire
    model: str
    body: Json
    """The client's own request, so that fields we do not know survive."""
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The client's headers that are meant for the model service."""
    tools_vary: bool = False
    """Whether we may have shown other tools at an earlier step."""


class Upstream(Protocol):
    def complete(self, call: ModelCall) -> Json:
        """The answer, in the call's own wire format. Raises InputError or RequestError."""


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens
        )


class TextModel(Protocol):
    """A language model that toolmask itself asks, as `less-is-more` does."""

    def __call__(self, prompt: str) -> tuple[str, Usage]: ...
