"""Tool names, parameter names and call ids that Converse accepts."""

import hashlib
import re

from toolmask.core.json_data import Json
from toolmask.formats.openai_to_converse.schemas import object_schema

_VALID = re.compile(r"[a-zA-Z][a-zA-Z0-9_-]{0,63}")
_VALID_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def alias(name: str) -> str:
    """A valid name as it is. Any other gets a hash, so aliases are stable and do not collide."""
    if _VALID.fullmatch(name):
        return name
    readable = re.sub(r"[^a-zA-Z0-9_-]", "_", name if re.match("[a-zA-Z]", name) else f"t{name}")
    return f"{readable[:51]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"


def key_alias(key: str) -> str:
    return key if _VALID_KEY.fullmatch(key) else alias(key)


def with_key_aliases(values: Json) -> Json:
    return {key_alias(key): value for key, value in values.items()}


class Originals:
    """The way back from the aliases, for a request that has been translated."""

    def __init__(self, request: Json) -> None:
        tools = request.get("tools") or []
        functions = [tool["function"] for tool in tools if "function" in tool]
        self._functions = {alias(function["name"]): function for function in functions}

    def name(self, aliased: str) -> str:
        return str(self._functions.get(aliased, {}).get("name", aliased))

    def keys(self, aliased_name: str) -> dict[str, str]:
        """Of this tool's parameters, those that have an alias."""
        parameters = self._functions.get(aliased_name, {}).get("parameters") or {}
        properties = object_schema(parameters, "parameters")["properties"] or {}
        return {key_alias(key): key for key in properties if key_alias(key) != key}
