"""The plain entry point: whole responses, with no web adapter."""

from functools import cache
from typing import Any

from mangum import Mangum

from toolmask.cli.serve import app_from_environment


@cache
def _adapter() -> Mangum:
    return Mangum(app_from_environment(), lifespan="off")


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    return _adapter()(event, context)
