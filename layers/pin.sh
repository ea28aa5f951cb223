#!/bin/sh
# Pins the packages of the layer and the edge bundle by name, version and hash.
# Pass --upgrade to move to newer releases.
set -eu
cd "$(dirname "$0")/.."
uv pip compile pyproject.toml --extra serve --group lambda --excludes layers/excludes.txt \
  --universal --python-version 3.11 --generate-hashes --no-header --no-annotate --quiet \
  --output-file layers/pins.txt "$@"
