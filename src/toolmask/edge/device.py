"""Installing, updating and rolling back. A change that does not work is undone."""

import subprocess
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from toolmask.core.errors import SetupError
from toolmask.edge.releases import LAUNCHER, SETTINGS, InstalledReleases, artifact_version
from toolmask.edge.service import Service
from toolmask.edge.settings import FRESH_SETTINGS, changed_settings, read_settings, write_settings


class Device:
    """Each change returns the version of the artifact that is then current."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix.resolve()
        self.service, self._releases = Service(self.prefix), InstalledReleases(self.prefix)

    @property
    def current(self) -> Path:
        if (release := self._releases.current) is None:
            raise SetupError(f"nothing is installed in {self.prefix}; run a bundle's install.sh")
        return release

    def install(
        self, site: Path, artifact: Path, python: Path, changes: Mapping[str, str], service: bool
    ) -> str:
        if service:
            self.service.check_paths(python)
        with self._releases.changing():
            release = self._releases.from_bundle(site, artifact, python)
            return self._switch(release, changes, service)

    def update(self, artifact: Path) -> str:
        with self._releases.changing():
            return self._switch(self._releases.with_artifact(self.current, artifact), {})

    def roll_back(self) -> str:
        if self._releases.previous is None:
            raise SetupError(f"{self.prefix} has no previous release")
        with self._releases.changing():
            return self._switch(self._releases.previous, {})

    def _switch(self, release: Path, changes: Mapping[str, str], adds_service: bool = False) -> str:
        releases, service, path = self._releases, self.service, self.prefix / SETTINGS
        had_service, version = service.is_installed, artifact_version(release)
        settings = read_settings(path) if path.exists() else FRESH_SETTINGS
        with ExitStack() as undo:
            write_settings(path, changed_settings(settings, changes))
            undo.callback(write_settings, path, settings)
            _check(release)
            undo.pop_all()
            # These run last to first, so the service restarts as it was before.
            if had_service:
                undo.callback(service.restart)
            undo.callback(write_settings, path, settings)
            undo.callback(releases.link, releases.current, releases.previous)
            releases.link(release, releases.current)
            if adds_service:
                if not had_service:
                    undo.callback(service.remove)
                service.install()
            if service.is_installed:
                service.restart()
                service.wait_until_serving(version)
            undo.pop_all()
        return version


def _check(release: Path) -> None:
    """Tries a release in its own code and Python, with the device's settings."""
    done = subprocess.run([release / LAUNCHER, "edge", "check"], capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].removeprefix("Error: ")
        raise SetupError(f"nothing was changed, as it would not serve: {cause or 'it crashed'}")
