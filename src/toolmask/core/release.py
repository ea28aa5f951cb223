"""What is live in a deployment, or for one agent. docs/operations.md gives the format."""

from dataclasses import dataclass, replace
from typing import ClassVar


@dataclass(frozen=True, slots=True)
class Release:
    versions: tuple[str, ...] = ()
    """The live artifact last, after those that it replaced. If empty, the deployed one serves."""
    policy: str | None = None
    """It takes the place of the deployed policy."""
    share: float = 1.0
    """This share of conversations is under the policy. The others get all tools, cached."""
    models: tuple[str, ...] | None = None
    """Patterns that narrow the deployment's list."""
    budget: float | None = None
    """Dollars a month, or NO_LIMIT."""
    captures: bool | None = None

    NO_LIMIT: ClassVar[float] = -1

    def over(self, default: "Release") -> "Release":
        """Gives an agent's release, with the default's values for whatever it does not set."""
        rollout = self if self.policy or self.share < 1 else default
        return replace(
            self,
            versions=self.versions or default.versions,
            policy=self.policy or default.policy,
            share=rollout.share,
            models=self.models or default.models,
            budget=default.budget if self.budget is None else self.budget,
            captures=default.captures if self.captures is None else self.captures,
        )

    @property
    def limit(self) -> float | None:
        return None if self.budget == self.NO_LIMIT else self.budget

    @property
    def version(self) -> str | None:
        return self.versions[-1] if self.versions else None
