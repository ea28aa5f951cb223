"""Published artifacts in S3, and the pointers that say which is live."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from toolmask.core.errors import SetupError
from toolmask.core.keys import DEFAULT_NAME
from toolmask.core.release import Release
from toolmask.policy.rules import Policy
from toolmask.selection.artifact import MANIFEST, existing_files
from toolmask.selector import Selector
from toolmask.stores.s3 import S3

FORMAT_VERSION = 1
_VERSION = re.compile(r"[0-9a-f]{12}")


class Releases:
    def __init__(self, url: str, s3: S3, agent: str = DEFAULT_NAME) -> None:
        """All agents share the versions. Each has a pointer of its own."""
        self._url, self._s3, self._is_default = url.rstrip("/"), s3, agent == DEFAULT_NAME
        self._pointer = f"{self._url}/{'' if self._is_default else f'agents/{agent}/'}live.json"

    def for_agent(self, agent: str) -> "Releases":
        return Releases(self._url, self._s3, agent)

    def inherited(self) -> Release:
        return Release() if self._is_default else self.for_agent(DEFAULT_NAME).live()

    def with_own_policy(self) -> list[str]:
        agents = (url.split("/")[-2] for url in self._s3.urls(f"{self._url}/agents"))
        return [agent for agent in agents if self.for_agent(agent).live().policy]

    def effective(self) -> Release:
        return self.live().over(self.inherited())

    def url(self, version: str) -> str:
        if not _VERSION.fullmatch(version):
            raise SetupError(f"{version!r} is not a version, which is 12 hexadecimal digits")
        return f"{self._url}/versions/{version}"

    def live(self) -> Release:
        return self._read()[0]

    def load(self, version: str, open_folder: Callable[[str], Selector]) -> Selector:
        """Loads an artifact only if it is the version that it is filed as, and works."""
        url = self.url(version)
        try:
            with self._s3.artifact_copy(url) as folder:
                selector = open_folder(str(folder))
        except SetupError as error:
            raise SetupError(f"{url} cannot be used: {error}") from error
        if selector.version != version:
            raise SetupError(f"{url} holds another version, {selector.version}")
        selector.check()
        return selector

    def upload(self, folder: Path, version: str) -> None:
        """Overwrites nothing. The manifest goes last, so a version is whole or is not there."""
        for name in (*existing_files(folder), MANIFEST):
            self._s3.write(f"{self.url(version)}/{name}", (folder / name).read_bytes())

    def change(self, change: Callable[[Release], Release]) -> Release:
        before, tag = self._read()
        after = change(before)
        content = json.dumps({"toolmask_release": FORMAT_VERSION, **asdict(after)}, indent=1)
        if not self._s3.write(self._pointer, content.encode(), tag):
            raise SetupError("someone else changed the release meanwhile; look, then try again")
        return after

    def _read(self) -> tuple[Release, str | None]:
        if (found := self._s3.read_tagged(self._pointer)) is None:
            return Release(), None
        try:
            fields = json.loads(found[0])
            if (number := fields["toolmask_release"]) != FORMAT_VERSION:
                raise SetupError(
                    f"{self._pointer} has format {number}; upgrade toolmask to open it"
                )
            policy = fields["policy"] and Policy(fields["policy"]).value
            models, budget = fields.get("models"), fields.get("budget")
            release = Release(
                versions=(*map(str, fields["versions"]),),
                policy=policy,
                share=float(fields["share"]),
                models=(*map(str, models),) if models else None,
                budget=None if budget is None else float(budget),
                captures=fields.get("captures"),
            )
            return release, found[1]
        except (LookupError, TypeError, ValueError) as error:
            advice = "restore an earlier version of that object"
            raise SetupError(f"{self._pointer} is damaged; {advice}") from error
