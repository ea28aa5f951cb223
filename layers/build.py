"""Builds the encoder layer: `python layers/build.py FOLDER PYTHON_VERSION [UV_PLATFORM]`."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from toolmask.core.errors import SetupError
from toolmask.core.json_data import Json, compact_json
from toolmask.selection.encoder_files import bundle_encoder, locate_encoder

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


def build(folder: str, python: str, platform: str | None = None) -> None:
    packages = Path(folder, "python")
    command: list[str | Path] = [find_uv_bin(), "pip", "install", "--quiet", "--target", packages]
    command += ["--requirements", Path(__file__).with_name("pins.txt"), "--require-hashes"]
    command += ["--no-deps", "--only-binary", ":all:", "--link-mode", "copy"]
    command += ["--python", sys.executable, "--python-version", python]
    if subprocess.run(command + (["--python-platform", platform] if platform else [])).returncode:
        raise SetupError("the layer's build failed in uv; its message is above")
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


if __name__ == "__main__":
    build(*sys.argv[1:])
