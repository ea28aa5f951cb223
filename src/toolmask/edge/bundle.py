"""Packs all that a Jetson needs to serve an artifact with no network."""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement

from toolmask.core.errors import SetupError
from toolmask.core.shipped import LAYERS, PACKAGE
from toolmask.selection.artifact import copy_artifact
from toolmask.selection.encoder_files import EncoderFiles, bundle_encoder, sha256

FOLDER = "toolmask-edge"
_OLDEST_GLIBC, _JETPACK_6_GLIBC = 17, 35


def build_bundle(
    artifact: Path, encoder: EncoderFiles, pythons: Sequence[str], machine: str, out: Path
) -> None:
    """`encoder` is the default one. An artifact with another carries that itself."""
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out.parent, prefix=".partial-") as scratch:
            root, archive = Path(scratch, FOLDER), Path(scratch, "archive")
            copy_artifact(artifact, root / "artifact")
            _add_code(root / "app")
            bundle_encoder(encoder, root / "app")
            for name in ("install.sh", "toolmask.service"):
                shutil.copyfile(Path(__file__).with_name(name), root / name)
            (root / "machine").write_text(f"{machine}\n")
            for python in pythons:
                _add_wheels(root, python, machine)
            _add_checksums(root)
            with tarfile.open(archive, "w:gz", compresslevel=1) as packed:
                packed.add(root, FOLDER, filter=_anonymous)
            archive.replace(out)
    except OSError as error:
        raise SetupError(f"cannot write {out}: {error.strerror}") from error


def _add_code(folder: Path) -> None:
    shutil.copytree(PACKAGE, folder / "toolmask", ignore=shutil.ignore_patterns("__pycache__"))
    number = version("toolmask")
    (about := folder / f"toolmask-{number}.dist-info").mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: toolmask\nVersion: {number}\n")


def _add_wheels(root: Path, python: str, machine: str) -> None:
    """Downloads the wheels of all Pythons into one folder, with a list of each one's own."""
    tags = [f"manylinux_2_{minor}" for minor in range(_JETPACK_6_GLIBC, _OLDEST_GLIBC - 1, -1)]
    with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
        (wanted := Path(scratch, "pins.txt")).write_text(_pins(python, machine))
        command = [
            *(sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"),
            *("--require-hashes", "--no-deps", "--only-binary=:all:", f"--requirement={wanted}"),
            *(f"--python-version={python}", "--implementation=cp", f"--dest={scratch}"),
            *(f"--platform={tag}_{machine}" for tag in (*tags, "manylinux2014")),
        ]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise SetupError(f"cannot download the wheels for Python {python}: {cause}")
        (wheels := root / "wheels").mkdir(exist_ok=True)
        names = sorted(wheel.name for wheel in Path(scratch).glob("*.whl"))
        for name in names:
            Path(scratch, name).replace(wheels / name)
        (wheels / f"python{python}.txt").write_text("".join(f"{name}\n" for name in names))


def _pins(python: str, machine: str) -> str:
    """pip would judge the pins' conditions by this machine, not by the target."""
    target = {
        "python_version": python,
        "python_full_version": f"{python}.0",
        "platform_machine": machine,
        "platform_system": "Linux",
        "sys_platform": "linux",
    }
    kept = []
    for line in (LAYERS / "pins.txt").read_text().replace("\\\n", " ").splitlines():
        pin = Requirement(line.partition("--hash")[0])
        if pin.marker is None or pin.marker.evaluate(target):
            kept.append(" ".join([f"{pin.name}{pin.specifier}", *re.findall(r"--hash\S+", line)]))
    return "\n".join(kept)


def _add_checksums(root: Path) -> None:
    files = sorted(path for path in root.rglob("*") if path.is_file())
    lines = (f"{sha256(path)}  {path.relative_to(root).as_posix()}\n" for path in files)
    (root / "SHA256SUMS").write_text("".join(lines))


def _anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """The service runs as another user, whatever the builder's name and umask were."""
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode = 0o755 if entry.isdir() or entry.name.endswith(".sh") else 0o644
    return entry
