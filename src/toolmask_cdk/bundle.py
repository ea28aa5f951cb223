"""Builds the encoder layer and the function's code, with no checkout and no Docker."""

import gzip
import hashlib
import json
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

import toolmask
from toolmask.core.errors import SetupError
from toolmask.core.json_data import Json, compact_json
from toolmask.selection.encoder_files import bundle_encoder, cache_folder, locate_encoder

LAMBDAS, _PACKAGE = (
    Path(__file__).resolve().with_name("lambdas"),
    Path(toolmask.__file__).resolve().parent,
)
REQUIREMENTS = _PACKAGE / "pins.txt"
LAMBDA_PYTHON = "3.14"
# Lambda allows 250 MB with all layers; the rest is room for the web adapter and an operator's own.
MAX_MIB = 200

_AWS_SERVICES = (
    "bedrock",
    "bedrock-runtime",
    "ce",
    "dynamodb",
    "s3",
    "sagemaker-runtime",
    "sns",
    "sts",
)
_UNUSED = (
    "bin",
    ".lock",
    "onnxruntime/capi/libonnxruntime.so*",  # The C API's copy: Python's module has its own.
    "onnxruntime/backend",
    "onnxruntime/datasets",
    "onnxruntime/quantization",
    "onnxruntime/tools",
    "onnxruntime/transformers",
    "numpy/f2py",
    "numpy/_core/include",
    "numpy/**/tests",
    "**/*.pyi",
    "**/*.a",
)


@dataclass(frozen=True)
class Target:
    platform: str | None
    """As uv names it; None for this machine."""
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
    code = [*_PACKAGE.rglob("*"), *(LAMBDAS / "gateway").rglob("*")]
    pins = [REQUIREMENTS, _PACKAGE / "selection/encoders.json"]
    bundle = Bundle(
        layer=_built(f"layer-{_digest(settings, pins)}", interpreter, lambda d: _layer(d, target)),
        function=_built(f"function-{_digest(settings, code)}", interpreter, _function),
    )
    if (size := bundle.mib) >= max_mib:
        raise SetupError(f"function and layer are {size:.0f} MiB unzipped; the limit is {max_mib}")
    return bundle


def _layer(folder: Path, target: Target) -> None:
    packages = folder / "python"
    _run(
        *(
            find_uv_bin(),
            "pip",
            "install",
            "--quiet",
            "--requirements",
            REQUIREMENTS,
            "--require-hashes",
        ),
        *("--no-deps", "--only-binary", ":all:", "--link-mode", "copy", "--target", packages),
        *("--python", sys.executable, "--python-version", target.python),
        *(("--python-platform", target.platform) if target.platform else ()),
    )
    for path in [path for pattern in _UNUSED for path in packages.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    _slim_aws_data(packages / "botocore/data")
    bundle_encoder(locate_encoder(), packages)


def _slim_aws_data(data: Path) -> None:
    """botocore reads this at each cold start: every service's name, and the manual of each."""
    for service in data.iterdir():
        if service.is_dir() and service.name not in _AWS_SERVICES:
            shutil.rmtree(service)
    for model in data.glob("*/*/service-2.json.gz"):
        fields = json.loads(gzip.decompress(model.read_bytes()), object_hook=_undocumented)
        model.write_bytes(gzip.compress(compact_json(fields).encode(), mtime=0))
    endpoints = json.loads((data / "endpoints.json").read_bytes())
    kept = (*_AWS_SERVICES, "runtime.sagemaker")
    for partition in endpoints["partitions"]:
        partition["services"] = {n: s for n, s in partition["services"].items() if n in kept}
    (data / "endpoints.json").write_text(compact_json(endpoints))


def _undocumented(fields: Json) -> Json:
    return (
        fields | {"documentation": ""} if isinstance(fields.get("documentation"), str) else fields
    )


def _function(folder: Path) -> None:
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(LAMBDAS / "gateway", folder, ignore=ignore, dirs_exist_ok=True)
    shutil.copytree(_PACKAGE, folder / "toolmask", ignore=ignore)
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
                _run(interpreter, "-m", "compileall", "-q", mode, "-s", partial, partial)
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


def _run(*command: str | Path) -> None:
    if subprocess.run(command).returncode != 0:
        raise SetupError(f"the layer's build failed in {command[0]}; its message is above")
