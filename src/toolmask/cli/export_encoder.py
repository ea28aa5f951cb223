"""`toolmask export-encoder`."""

import shutil
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import click

from toolmask.cli.options import option
from toolmask.core.errors import SetupError
from toolmask.selection.encoder_files import ENCODERS, locate_encoder

# transformers needs an older tokenizers than toolmask does, so these cannot be an extra.
REQUIREMENTS = (
    "onnx==1.24.0",
    "onnxruntime==1.32.0",
    "onnxscript==0.7.2",
    "torch==2.13.0",
    "transformers==5.27.1",
)


@click.command("export-encoder")
@click.argument(
    "name", type=click.Choice([n for n, spec in ENCODERS.items() if not spec.published])
)
@option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="In place of the cache folder, where --encoder looks.",
)
@option(
    "--python", help=f"An interpreter with {', '.join(REQUIREMENTS)}. Without it, uv makes one."
)
def export_encoder(name: str, out: Path | None, python: str | None) -> None:
    """Download an encoder that has no pinned ONNX file, and export it to int8 ONNX."""
    spec = ENCODERS[name]
    if not (python or shutil.which("uv")):
        raise SetupError(
            f"install uv, or give --python an interpreter with {' '.join(REQUIREMENTS)}"
        )
    packages = [f"--with={requirement}" for requirement in REQUIREMENTS]
    isolated = ["uv", "run", "--isolated", "--no-project", f"--python={sys.executable}", *packages]
    # -P keeps the script's folder, with its own modules' names, off the import path.
    script = [
        "-P",
        str(files("toolmask.training") / "export_onnx.py"),
        spec.repository,
        spec.revision,
    ]
    folder = out or spec.export_folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
            subprocess.run(
                [*([python] if python else [*isolated, "python"]), *script, scratch], check=True
            )
            exported = locate_encoder(name, Path(scratch))
            for file in (exported.tokenizer, exported.model):
                file.replace(folder / file.name)
    except OSError as error:
        raise SetupError(f"cannot export {name}: {error}") from error
    except subprocess.CalledProcessError as error:
        raise SetupError(f"the export of {name} failed; its message is above") from error
    click.echo(f"Wrote {name} to {folder}.")
