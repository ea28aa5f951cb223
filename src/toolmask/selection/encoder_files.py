"""Finds the encoder's files and checks them against the pin."""

import hashlib
import json
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from toolmask.core.errors import SetupError
from toolmask.core.json_data import Json

PIN: Json = json.loads(files(__package__).joinpath("encoder.json").read_bytes())
# A deployment ships the files as a package of this name, wherever it is unpacked.
BUNDLED_PACKAGE = "toolmask_encoder"


@dataclass(frozen=True, slots=True)
class EncoderFiles:
    model: Path
    tokenizer: Path


def locate_encoder(folder: Path | None = None) -> EncoderFiles:
    """From `folder`, else from the deployment's bundle, else from Hugging Face or its cache."""
    if folder is None and (bundled := find_spec(BUNDLED_PACKAGE)) and bundled.origin:
        folder = Path(bundled.origin).parent
    return EncoderFiles(_verified(PIN["model"], folder), _verified(PIN["tokenizer"], folder))


def _verified(pinned: Json, folder: Path | None) -> Path:
    path = _download(pinned["path"]) if folder is None else _find(pinned["path"], folder)
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    if digest != pinned["sha256"]:
        raise SetupError(
            f"{path} does not match its pinned checksum. Delete {path.resolve()} and fetch "
            f"{_address(pinned['path'])} again"
        )
    return path


def _find(name: str, folder: Path) -> Path:
    for path in (folder / name, folder / Path(name).name):
        if path.is_file():
            return path
    raise SetupError(f"the encoder folder {folder} lacks {Path(name).name}, from {_address(name)}")


def _download(name: str) -> Path:
    # Imported here because deployments bundle the files and leave this package out.
    import huggingface_hub as hub

    file = {"repo_id": PIN["repository"], "filename": name, "revision": PIN["revision"]}
    try:
        if not isinstance(hub.try_to_load_from_cache(**file), str):
            # With no network this fails at once, where the download would retry for half a minute.
            hub.get_hf_file_metadata(hub.hf_hub_url(**file))
        return Path(hub.hf_hub_download(**file))
    except Exception as error:  # The hub raises its own, its HTTP client's and the OS's errors.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SetupError(
            f"cannot download the encoder from {_address(name)} ({cause}). Check the network, "
            "or set TOOLMASK_ENCODER_DIR to a folder with model_quantized.onnx and tokenizer.json"
        ) from error


def _address(name: str) -> str:
    return f"https://huggingface.co/{PIN['repository']}/resolve/{PIN['revision']}/{name}"
