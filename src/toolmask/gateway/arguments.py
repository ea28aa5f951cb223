"""Whether a call's arguments fit a schema that a caller wrote, and that may be built to hang."""

import json
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from itertools import count
from typing import Any

from toolmask.core.json_data import Json, compact_json
from toolmask.core.shapes import json_object

_SECONDS, _LONGEST_FAULT = 0.05, 300
_STEPS = 200
"""Keywords to apply, and one more for each character of the arguments."""
# Leaving a keyword out can only let more pass, so long as none of these negates another. Patterns
# are left out because they are ECMA-262's, and because matching one cannot be stopped.
_KEYWORDS = (
    *("$ref", "additionalProperties", "allOf", "anyOf", "const", "enum", "items", "maxItems"),
    *("maxLength", "maximum", "minItems", "minLength", "minimum", "prefixItems", "properties"),
    *("required", "type"),
)
_limits: ContextVar[tuple[float, Iterator[int]]] = ContextVar("limits")


def fits(arguments: str, schema: Json) -> bool:
    return not misfit(arguments, schema)


def misfit(arguments: str, schema: Json) -> str:
    """Says how arguments break a schema. One that cannot be applied in time condemns nothing."""
    if (values := json_object(arguments)) is None:
        return "they are not a JSON object"
    validator = _validator()
    _limits.set((time.thread_time() + _SECONDS, count(_STEPS + len(arguments), -1)))
    try:
        errors = validator(json.loads(compact_json(schema), object_hook=_tamed)).iter_errors(values)
        return next((f"{e.json_path}: {e.message}"[:_LONGEST_FAULT] for e in errors), "")
    except Exception:
        return ""


def _tamed(node: Json) -> Json:
    for keyword in ("$schema", "$id"):  # Either could lead to a validator that is not ours.
        if isinstance(node.get(keyword), str):
            del node[keyword]
    if isinstance(reference := node.get("$ref"), str) and not reference.startswith("#"):
        del node["$ref"]
    if "patternProperties" in node:
        node.pop("additionalProperties", None)
    if node.get("nullable") is True and isinstance(node.get("type"), str):  # As OpenAPI has it.
        node["type"] = [node["type"], "null"]
    return node


@cache
def _validator() -> Any:
    # Slow to import, and seldom needed.
    from jsonschema.validators import Draft202012Validator, create

    known = Draft202012Validator.VALIDATORS
    checks = {keyword: known[keyword] for keyword in _KEYWORDS} | {"oneOf": known["anyOf"]}
    return create({}, {keyword: _in_time(check) for keyword, check in checks.items()})


def _in_time(check: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*arguments: Any) -> Any:
        _check_time()
        for error in check(*arguments) or ():
            _check_time()
            yield error

    return checked


def _check_time() -> None:
    deadline, steps_left = _limits.get()
    if next(steps_left) < 0 or time.thread_time() > deadline:
        raise TimeoutError
