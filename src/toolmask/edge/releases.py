"""The installed releases. Each is a whole folder, and one link says which is current."""

import fcntl
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from toolmask.core.errors import SetupError
from toolmask.selection.artifact import copy_artifact, read_artifact

SETTINGS = "settings.env"
LAUNCHER = "toolmask"
_LAUNCHER = """#!/bin/sh
# Runs this release's toolmask, with the device's settings and no package of the system's.
release=$(dirname "$(readlink -f "$0")")
export TOOLMASK_PREFIX="${{release%/releases/*}}" TOOLMASK_ARTIFACT="$release/artifact"
export TOOLMASK_SETTINGS="$TOOLMASK_PREFIX/{settings}" TOOLMASK_EDGE=true PYTHONPATH="$release/site"
exec {python} -S -P -m toolmask "$@"
"""


class InstalledReleases:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self._folder = prefix / "releases"

    @property
    def current(self) -> Path | None:
        return self._linked("current")

    @property
    def previous(self) -> Path | None:
        return self._linked("previous")

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Allows one change at a time. Afterwards only the linked releases are left."""
        umask = os.umask(0o022)  # The service runs as another user.
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self.prefix / ".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    yield
                finally:
                    for release in {*self._folder.glob("r-*")} - {self.current, self.previous}:
                        shutil.rmtree(release)
        except OSError as error:
            advice = "; use sudo" if isinstance(error, PermissionError) else ""
            cause = error.strerror or "the copy failed"
            raise SetupError(f"cannot change {self.prefix}: {cause}{advice}") from error
        finally:
            os.umask(umask)

    def from_bundle(self, site: Path, artifact: Path, python: Path) -> Path:
        release = self._new(artifact)
        shutil.copytree(site, release / "site")
        for path in (release / "site", *release.glob("site/**/*")):
            path.chmod(0o755 if path.is_dir() else 0o644)
        launcher = _LAUNCHER.format(python=shlex.quote(str(python)), settings=SETTINGS)
        (release / LAUNCHER).write_text(launcher)
        (release / LAUNCHER).chmod(0o755)
        return release

    def with_artifact(self, base: Path, artifact: Path) -> Path:
        release = self._new(artifact)
        shutil.copytree(base / "site", release / "site", copy_function=os.link)
        shutil.copy(base / LAUNCHER, release)
        return release

    def link(self, current: Path | None, previous: Path | None) -> None:
        """`current` is replaced in one step, and only once its files would survive a power cut."""
        os.sync()
        for name, release in (("current", current), ("previous", previous)):
            link, new = self.prefix / name, self.prefix / f".{name}"
            new.unlink(missing_ok=True)
            if release:
                new.symlink_to(release.relative_to(self.prefix))
                new.replace(link)
            else:
                link.unlink(missing_ok=True)
        os.sync()

    def _new(self, artifact: Path) -> Path:
        release = Path(tempfile.mkdtemp(prefix=time.strftime("r-%Y%m%d-"), dir=self._folder))
        release.chmod(0o755)
        copy_artifact(artifact, release / "artifact")
        return release

    def _linked(self, name: str) -> Path | None:
        link = self.prefix / name
        return self.prefix / link.readlink() if link.is_symlink() else None


def artifact_version(release: Path) -> str:
    return read_artifact(release / "artifact").version
