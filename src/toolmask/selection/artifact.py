"""An artifact: a folder with a JSON manifest and arrays. docs/training.md gives the format."""

import hashlib
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from toolmask.core.errors import SetupError
from toolmask.core.json_data import Json
from toolmask.selection.encoder import Floats, text_id
from toolmask.selection.encoder_files import (
    MODEL_FILE,
    TOKENIZER_FILE,
    EncoderFiles,
    encoder_spec,
    sha256,
)
from toolmask.selection.methods.method import Arrays
from toolmask.selection.methods.untrained import DEFAULT_WEIGHTS, Shortlisting, Untrained
from toolmask.selection.text import name_text

FORMAT_VERSION = 2
_READABLE = (1, 2)
_SHORTLISTING_OF_FORMAT_1 = asdict(Shortlisting(0.2, 0.2, 0.6, 0.6, least_lead=2))
MANIFEST = "manifest.json"
UNTRAINED = "untrained"
_ARRAYS = "arrays.npz"
# Each file lies in a folder named for its checksum, so a new one never overwrites a live one.
_FILE_PATH = re.compile(r"[0-9a-f]{16}/\w+\.\w+")


@dataclass(frozen=True)
class Artifact:
    method: str
    encoder: str
    default_weights: Mapping[str, float]
    """Kept with the artifact, whose threshold was set beside them."""
    shortlisting: Shortlisting = field(default_factory=Shortlisting)
    tools: list[str] = field(default_factory=list)
    parameters: Json = field(default_factory=dict)
    measured: Json = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)
    version: str = UNTRAINED
    encoder_dir: Path | None = None
    """Set if the artifact carries its encoder."""

    @classmethod
    def untrained(cls, encoder: str) -> "Artifact":
        return cls(UNTRAINED, encoder, DEFAULT_WEIGHTS[encoder_spec(encoder).name])

    @property
    def untrained_method(self) -> Untrained:
        return Untrained(self.default_weights, self.shortlisting)

    @property
    def known_vectors(self) -> dict[int, Floats]:
        if "text_ids" not in self.arrays:
            return {}
        return dict(zip(self.arrays["text_ids"].tolist(), self.arrays["text_vectors"], strict=True))


def read_artifact(folder: Path) -> Artifact:
    try:
        content = (folder / MANIFEST).read_bytes()
    except OSError as error:
        raise SetupError(f"{folder} is not an artifact: {MANIFEST}: {error.strerror}") from error
    manifest = parse_manifest(content, str(folder))
    paths = {}
    for name, checksum in manifest["files"].items():
        path = paths[Path(name).name] = folder / name
        if sha256(path) != checksum:
            raise SetupError(f"{path} does not match the checksum in its manifest")
    try:
        encoder = manifest["encoder"]
        if encoder["revision"] != encoder_spec(encoder["name"]).revision:
            raise SetupError(f"{folder} was trained with another revision of {encoder['name']}")
        with np.load(paths[_ARRAYS], allow_pickle=False) as arrays:
            artifact = Artifact(
                method=manifest["method"],
                encoder=encoder["name"],
                default_weights=manifest["default_weights"],
                shortlisting=Shortlisting(
                    **manifest.get("shortlisting", _SHORTLISTING_OF_FORMAT_1)
                ),
                tools=manifest["tools"],
                parameters=manifest["parameters"],
                measured=manifest["measured"],
                arrays=dict(arrays),
                version=_version(manifest),
                encoder_dir=paths[MODEL_FILE].parent if MODEL_FILE in paths else None,
            )
        if not _lists_its_tools(artifact):
            raise SetupError(f"{folder} is a damaged artifact: its tools do not match its arrays")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise SetupError(f"{folder} is a damaged artifact: {error!r}") from error
    return artifact


def _lists_its_tools(artifact: Artifact) -> bool:
    """The manifest has no checksum of its own, and a row of weights belongs to a place in it."""
    arrays = artifact.arrays
    if "tools_id" in arrays:
        return int(arrays["tools_id"]) == _tools_id(artifact)
    # Written before that was kept. The vectors begin with those of the names, in order.
    names = [*dict.fromkeys(text_id(name_text(name)) for name in artifact.tools)]
    in_order = "text_ids" not in arrays or arrays["text_ids"][: len(names)].tolist() == names
    return in_order and len(arrays.get("uses", artifact.tools)) == len(artifact.tools)


def _tools_id(artifact: Artifact) -> int:
    return text_id(json.dumps(artifact.tools))


def parse_manifest(content: bytes, source: str) -> Json:
    """Checks the format's version, and that the files lie inside the artifact."""
    try:
        manifest: Json = json.loads(content)
        version = manifest["toolmask_artifact"]
        whole = version not in _READABLE or all(map(_FILE_PATH.fullmatch, manifest["files"].keys()))
    except (AttributeError, LookupError, TypeError, ValueError):
        whole = False
    if not whole:
        raise SetupError(f"{source}/{MANIFEST} is not the manifest of a toolmask artifact")
    if version not in _READABLE:
        raise SetupError(f"{source} has artifact format {version}; upgrade toolmask to open it")
    return manifest


def existing_files(folder: Path) -> list[str]:
    """Gives the files of the artifact in `folder`, if any. Refuses anyone else's manifest."""
    if not (folder / MANIFEST).exists():
        return []
    return list(parse_manifest((folder / MANIFEST).read_bytes(), str(folder))["files"])


def copy_artifact(source: Path, target: Path) -> None:
    """Copies an artifact byte for byte, and nothing else that lies in its folder."""
    for name in (*existing_files(source), MANIFEST):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def write_artifact(artifact: Artifact, encoder: EncoderFiles, folder: Path) -> str:
    """Returns the version. Until the manifest is replaced, the old artifact stands whole."""
    packed = io.BytesIO()
    arrays = {**artifact.arrays, "tools_id": np.array(_tools_id(artifact), "u8")}
    np.savez(packed, allow_pickle=False, **arrays)
    try:
        old = existing_files(folder)
        files = _store(folder, {_ARRAYS: packed.getvalue()})
        if not encoder.spec.published:  # Another export of it might not give the same vectors.
            model, tokenizer = encoder.model.read_bytes(), encoder.tokenizer.read_bytes()
            files |= _store(folder, {MODEL_FILE: model, TOKENIZER_FILE: tokenizer})
        manifest = {
            "toolmask_artifact": FORMAT_VERSION,
            "method": artifact.method,
            "encoder": {"name": encoder.spec.name, "revision": encoder.spec.revision},
            "parameters": artifact.parameters,
            "measured": artifact.measured,
            "files": files,
            "default_weights": dict(artifact.default_weights),
            "shortlisting": asdict(artifact.shortlisting),
            "tools": artifact.tools,
        }
        _replace(folder / MANIFEST, (json.dumps(manifest, indent=1) + "\n").encode())
        for path in (folder / name for name in old if name not in files):
            path.unlink(missing_ok=True)
            if path.parent.is_dir() and not any(path.parent.iterdir()):
                path.parent.rmdir()
    except OSError as error:
        raise SetupError(f"cannot write the artifact to {folder}: {error.strerror}") from error
    return _version(manifest)


def _store(folder: Path, contents: dict[str, bytes]) -> dict[str, str]:
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    subfolder = next(iter(checksums.values()))[:16]
    (folder / subfolder).mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        _replace(folder / subfolder / name, content)
    return {f"{subfolder}/{name}": checksum for name, checksum in checksums.items()}


def _replace(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
        with (partial := Path(scratch, path.name)).open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)


def _version(manifest: Json) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:12]
