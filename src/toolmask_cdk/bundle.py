"""Builds the function's code and its layer once for each version, with no Docker."""

import hashlib
import platform
import runpy
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from toolmask.core.errors import SetupError
from toolmask.core.shipped import LAMBDAS, LAYERS, PACKAGE
from toolmask.selection.encoder_files import cache_folder

LAMBDA_PYTHON = "3.14"
# Lambda allows 250 MB with all layers; the rest is room for the web adapter and an operator's own.
MAX_MIB = 200


@dataclass(frozen=True)
class Target:
    platform: str | None
    """It is named as uv names it. None stands for this machine."""
    python: str

    @classmethod
    def aws_lambda(cls, architecture: str = "arm64") -> "Target":
        machine = {"arm64": "aarch64"}.get(architecture, architecture)
        return cls(f"{machine}-manylinux_2_28", LAMBDA_PYTHON)

    @classmethod
    def this_machine(cls) -> "Target":
        return cls(None, ".".join(platform.python_version_tuple()[:2]))


@dataclass(frozen=True)
class Bundle:
    layer: Path
    function: Path

    @property
    def mib(self) -> float:
        files = (f for folder in (self.layer, self.function) for f in folder.rglob("*"))
        return sum(file.stat().st_size for file in files if file.is_file()) / 2**20


def build(target: Target, max_mib: float = MAX_MIB) -> Bundle:
    """Each folder is named for its inputs, and is built only if it does not exist."""
    interpreter = find_python(target.python)
    settings = f"{target} {interpreter is not None}"
    code = [*PACKAGE.rglob("*"), *(LAMBDAS / "gateway").rglob("*")]
    pins = [*LAYERS.iterdir(), PACKAGE / "selection/encoders.json"]
    bundle = Bundle(
        layer=_built(f"layer-{_digest(settings, pins)}", interpreter, lambda d: _layer(d, target)),
        function=_built(f"function-{_digest(settings, code)}", interpreter, _function),
    )
    if (size := bundle.mib) >= max_mib:
        raise SetupError(f"function and layer are {size:.0f} MiB unzipped; the limit is {max_mib}")
    return bundle


def _layer(folder: Path, target: Target) -> None:
    runpy.run_path(str(LAYERS / "build.py"))["build"](folder, target.python, target.platform)


def _function(folder: Path) -> None:
    ignore = shutil.ignore_patterns("__pycache__", "shipped")
    shutil.copytree(LAMBDAS / "gateway", folder, ignore=ignore, dirs_exist_ok=True)
    shutil.copytree(PACKAGE, folder / "toolmask", ignore=ignore)
    (folder / "run.sh").chmod(0o755)


def _built(name: str, interpreter: str | None, fill: Callable[[Path], None]) -> Path:
    folder = cache_folder() / "lambda" / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            partial = Path(scratch, name)
            partial.mkdir()
            fill(partial)
            if interpreter:  # Lambda's disk is read-only, so it would compile at every cold start.
                mode = "--invalidation-mode=unchecked-hash"
                command = [
                    interpreter,
                    "-m",
                    "compileall",
                    "-q",
                    mode,
                    "-s",
                    f"{partial}",
                    f"{partial}",
                ]
                if subprocess.run(command).returncode:
                    raise SetupError("compiling the bundle failed; the message is above")
            # Lambda runs the code as another user, whatever the builder's umask was.
            for path in partial.rglob("*"):
                path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
            try:
                partial.rename(folder)
            except OSError:
                if not folder.exists():  # Else a build beside this one has made the same.
                    raise
    return folder


def find_python(version: str) -> str | None:
    found = subprocess.run(
        [find_uv_bin(), "python", "find", "--no-project", f"cpython@{version}"],
        capture_output=True,
        text=True,
    )
    if found.returncode == 0:
        return found.stdout.strip()
    print(
        f"No Python {version} here, so the bundle gets no bytecode and starts more slowly. "
        f"To get it: uv python install {version}",
        file=sys.stderr,
    )
    return None


def _digest(settings: str, paths: Iterable[Path]) -> str:
    digest = hashlib.sha256(settings.encode())
    for path in sorted([Path(__file__).resolve(), *paths]):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(bytes(path.relative_to(path.parents[1])) + path.read_bytes())
    return digest.hexdigest()[:16]
