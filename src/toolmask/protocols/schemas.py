"""JSON schemas as Claude and Bedrock accept them. The work is linear in a schema's size."""

from typing import Any
from urllib.parse import unquote

from toolmask.core.json_data import Json, compact_json
from toolmask.core.shapes import given, strings

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_MOST_REFERENCES = 8
_FORMATS = (
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uri",
    "uuid",
)
_KEPT = ("$ref", "const", "description", "enum", "required", "title", "type")
_NOT_FOR_THE_MODEL = ("$comment", "$id", "$schema")


def object_schema(schema: Json, where: str) -> Json:
    """Rewrites a schema with an object at its root and no combinator there, admitting as much."""
    if "$ref" not in schema and not any(key in schema for key in _COMBINATORS):
        return {"properties": {}} | schema | {"type": "object"}
    flat: Json = {}
    for link in reversed(_chain(schema, schema)):
        flat |= {key: value for key, value in link.items() if key not in ("$ref", *_COMBINATORS)}
    forms, required = _gathered(schema, where)
    properties = {
        name: next(iter(each.values())) if len(each) == 1 else {"anyOf": [*each.values()]}
        for name, each in forms.items()
    }
    flat |= {"properties": properties | given(flat, "properties", dict, where), "type": "object"}
    return flat | ({"required": required} if required else {})


def _gathered(root: Json, where: str) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Gathers the forms of each property in any branch, and those that every branch requires."""
    forms: dict[str, dict[str, Any]] = {}
    required: dict[str, None] = {}
    needs: dict[int, dict[str, None]] = {}

    def needed(node: Json) -> dict[str, None]:
        if id(node) not in needs:
            needs[id(node)] = dict.fromkeys(strings(node.get("required"), f"{where}.required"))
        return needs[id(node)]

    waiting, seen = [(root, True)], set[int]()
    for node, always_applies in waiting:
        if id(node) in seen:
            continue
        seen.add(id(node))
        for name, form in given(node, "properties", dict, where).items():
            forms.setdefault(name, {}).setdefault(compact_json(form), form)
        waiting += [(target, always_applies) for target in _chain(node, root)[1:2]]
        required |= needed(node) if always_applies else {}
        for key in _COMBINATORS:
            branches = [each for each in given(node, key, list, where) if isinstance(each, dict)]
            waiting += [(branch, always_applies and key == "allOf") for branch in branches]
            if always_applies and key != "allOf" and branches and node is _chain(root, root)[-1]:
                ends = {id(end): needed(end) for b in branches for end in _chain(b, root)[-1:]}
                fewest = min(ends.values(), key=len)
                required |= {n: None for n in fewest if all(n in each for each in ends.values())}
    return forms, [*required]


def _chain(node: Json, root: Json) -> list[Json]:
    """Gives the node, what it refers to within `root`, and so on."""
    chain = [node]
    while len(chain) <= _MOST_REFERENCES:
        reference, target = chain[-1].get("$ref"), root
        if not isinstance(reference, str) or not reference.startswith("#/") or len(reference) > 512:
            break
        for step in reference.split("/")[1:]:
            found = target.get(unquote(step).replace("~1", "/").replace("~0", "~"))
            target = found if isinstance(found, dict) else {}
        if not target:
            break
        chain.append(target)
    return chain


def output_schema(schema: Any) -> Any:
    """Keeps what structured output enforces. Other rules are told to the model in words."""
    if not isinstance(schema, dict):
        return schema
    kept: Json = {}
    told: Json = {}
    for key, value in schema.items():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            kept[key] = {name: output_schema(each) for name, each in value.items()}
        elif key in _COMBINATORS and isinstance(value, list):
            kept["allOf" if key == "allOf" else "anyOf"] = [*map(output_schema, value)]
        elif key == "items" and isinstance(value, dict):
            kept[key] = output_schema(value)
        elif _is_enforced(key, value):
            kept[key] = value
        elif key not in _NOT_FOR_THE_MODEL and (key, value) != ("additionalProperties", False):
            told[key] = value
    kinds = kept.get("type")
    if "properties" in kept or "object" in (kinds if isinstance(kinds, list) else [kinds]):
        kept = kept | {"properties": kept.get("properties", {}), "additionalProperties": False}
    if told:
        rules = ", ".join(f"{key}: {compact_json(value)}" for key, value in told.items())
        kept["description"] = f"{kept.get('description') or ''}\n\n{{{rules}}}".lstrip()
    return kept


def _is_enforced(key: str, value: object) -> bool:
    if key in ("const", "enum"):
        values = value if key == "enum" and isinstance(value, list) else [value]
        return not any(isinstance(each, dict | list) for each in values)
    if key == "minItems":
        return value in (0, 1)
    return key in _KEPT or (key == "format" and value in _FORMATS)
