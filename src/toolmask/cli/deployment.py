"""A deployment, or one agent of it, as the commands see it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

import click

from toolmask.cli.options import F, find_stack
from toolmask.core.errors import InputError, needing
from toolmask.core.keys import DEFAULT_NAME
from toolmask.loader import load_selector
from toolmask.selector import Selector
from toolmask.settings import Settings

_open = partial(load_selector, Settings())


def agent_option(command: F) -> F:
    explanation = "A key's name. Without it: the default, for all that have none of their own."
    return click.option("--agent", metavar="NAME", help=explanation)(command)


class Deployment:
    def __init__(self, stage: str, agent: str | None = None) -> None:
        self.stack, self.agent = find_stack(stage), agent or DEFAULT_NAME
        with needing("serve"):
            from toolmask.stores.releases import Releases
            from toolmask.stores.s3 import S3
        if self.agent != DEFAULT_NAME and self.agent not in (known := self.agents()):
            raise InputError(f"no key is named {agent!r}; there are: {', '.join(known)}")
        self.releases = Releases(self.stack.output("Releases"), S3(), self.agent)

    @property
    def title(self) -> str:
        return self.stack.name + f" for {self.agent}" * (self.agent != DEFAULT_NAME)

    def agents(self) -> list[str]:
        from toolmask.operations.keys import Keys

        return [DEFAULT_NAME, *(entry.name for entry in Keys(self.stack).named())]

    def check_models(self, patterns: Sequence[str]) -> None:
        allowed = self.stack.output("AllowedModels").split(",")
        for pattern in patterns or [""]:
            if not any(fnmatchcase(model, pattern) for model in allowed):
                raise InputError(f"{pattern!r} is none of the stack's models: {', '.join(allowed)}")

    def selector(self, version: str | None) -> Selector:
        """Loads a version as a function would. With none, it loads what the agent falls back on."""
        if version := version or self.releases.inherited().version:
            return self.releases.load(version, _open)
        return _open(self.stack.outputs.get("DeployedArtifact"))
