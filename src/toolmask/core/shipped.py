"""Finds the repository's `lambdas/` and `layers/`, which a wheel holds within the package."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
_HOME = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parents[1]
LAMBDAS, LAYERS = _HOME / "lambdas", _HOME / "layers"
