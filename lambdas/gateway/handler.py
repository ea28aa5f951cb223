"""The plain entry point: whole responses, with no web adapter."""

import os
from functools import cache
from typing import Any

from mangum import Mangum

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Before numpy starts its threads.

from toolmask.server.factory import build_app
from toolmask.settings import Settings


@cache
def _adapter() -> Mangum:
    return Mangum(build_app(Settings.from_environment(os.environ)), lifespan="off")


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    return _adapter()(event, context)
