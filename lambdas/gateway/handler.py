"""The plain entry point: whole responses, with no web adapter."""

from functools import cache
from typing import Any

from mangum import Mangum

from toolmask.cli.serve import make_app


@cache
def _adapter() -> Mangum:
    return Mangum(make_app(), lifespan="off")


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    return _adapter()(event, context)
