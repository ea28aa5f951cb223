"""The encoders to choose from, and where their files are."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from toolmask.core.errors import SetupError

DEFAULT_ENCODER = "all-MiniLM-L6-v2"
MODEL_FILE, TOKENIZER_FILE = "model_quantized.onnx", "tokenizer.json"
# A deployment ships the default encoder as a package of this name, wherever it is unpacked.
BUNDLED_PACKAGE = "toolmask_encoder"
_IN_REPOSITORY = {MODEL_FILE: f"onnx/{MODEL_FILE}", TOKENIZER_FILE: TOKENIZER_FILE}


@dataclass(frozen=True, slots=True)
class EncoderSpec:
    name: str
    repository: str
    revision: str
    license: str
    max_tokens: int
    english_only: bool
    model_sha256: str | None
    """It is None if the user exports the file, whose bytes then depend on the exporter."""
    tokenizer_sha256: str

    @property
    def published(self) -> bool:
        return self.model_sha256 is not None

    @property
    def export_folder(self) -> Path:
        return cache_folder() / self.name


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "toolmask")


ENCODERS = {
    name: EncoderSpec(name, **pin)
    for name, pin in json.loads(files(__package__).joinpath("encoders.json").read_bytes()).items()
}


@dataclass(frozen=True, slots=True)
class EncoderFiles:
    spec: EncoderSpec
    model: Path
    tokenizer: Path


def encoder_spec(name: str) -> EncoderSpec:
    if name not in ENCODERS:
        raise SetupError(f"unknown encoder {name!r}; choose from {', '.join(ENCODERS)}")
    return ENCODERS[name]


def locate_encoder(name: str = DEFAULT_ENCODER, folder: Path | None = None) -> EncoderFiles:
    """Looks in `folder`, or else in the user's export, the deployment's bundle or Hugging Face."""
    spec = encoder_spec(name)
    if folder is None and not spec.published:
        folder = spec.export_folder
    elif folder is None and (bundled := find_spec(BUNDLED_PACKAGE)) and bundled.origin:
        folder = Path(bundled.origin).parent
        if name == DEFAULT_ENCODER:  # The build has verified it, and it is read-only since.
            return EncoderFiles(spec, folder / MODEL_FILE, folder / TOKENIZER_FILE)
    return EncoderFiles(
        spec,
        _verified(spec, MODEL_FILE, spec.model_sha256, folder),
        _verified(spec, TOKENIZER_FILE, spec.tokenizer_sha256, folder),
    )


def bundle_encoder(encoder: EncoderFiles, packages: Path) -> None:
    (bundled := packages / BUNDLED_PACKAGE).mkdir()
    (bundled / "__init__.py").touch()
    for file in (encoder.model, encoder.tokenizer):
        shutil.copyfile(file, bundled / file.name)


def sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error


def _verified(spec: EncoderSpec, name: str, checksum: str | None, folder: Path | None) -> Path:
    path = _download(spec, name) if folder is None else _find(spec, name, folder)
    if checksum and sha256(path) != checksum:
        raise SetupError(
            f"{path.resolve()} does not match its pinned checksum for {spec.name}. "
            f"Replace it: {_how_to_get(spec, name)}"
        )
    return path


def _find(spec: EncoderSpec, name: str, folder: Path) -> Path:
    for path in (folder / name, folder / _IN_REPOSITORY[name]):
        if path.is_file():
            return path
    raise SetupError(f"the encoder folder {folder} lacks {name}: {_how_to_get(spec, name)}")


def _download(spec: EncoderSpec, name: str) -> Path:
    # Imported here because deployments bundle the files and leave this package out.
    import huggingface_hub as hub

    repository, file, revision = spec.repository, _IN_REPOSITORY[name], spec.revision
    try:
        if not isinstance(hub.try_to_load_from_cache(repository, file, revision=revision), str):
            # With no network this fails at once, where the download would retry for half a minute.
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, file, revision=revision))
        return Path(hub.hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # The hub raises its own, its HTTP client's and the OS's errors.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SetupError(
            f"cannot download the encoder from {_address(spec, name)} ({cause}). Check the network,"
            f" or set TOOLMASK_ENCODER_DIR to a folder with {MODEL_FILE} and {TOKENIZER_FILE}"
        ) from error


def _how_to_get(spec: EncoderSpec, name: str) -> str:
    if spec.published:
        return f"fetch {_address(spec, name)}"
    return f"run `toolmask export-encoder {spec.name}`"


def _address(spec: EncoderSpec, name: str) -> str:
    root = f"https://huggingface.co/{spec.repository}/resolve/{spec.revision}"
    return f"{root}/{_IN_REPOSITORY[name]}"
