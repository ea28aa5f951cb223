"""What is live in a deployment. docs/operations.md gives the stored format."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Release:
    versions: tuple[str, ...] = ()
    """The live artifact last, after those that it replaced. If empty, the deployed one serves."""
    policy: str | None = None
    """In place of the deployed one."""
    share: float = 1.0
    """Of the conversations that are under the policy. The others get all tools, cached."""

    @property
    def version(self) -> str | None:
        return self.versions[-1] if self.versions else None
