"""Parameter schemas that Converse accepts."""

from toolmask.core.json_data import Json
from toolmask.core.shapes import objects, optional

_COMBINATORS = ("allOf", "anyOf", "oneOf")


def object_schema(schema: Json, where: str) -> Json:
    """An object at the root and no combinator there, admitting all that `schema` admits."""
    return _flattened(schema, schema, where, ()) | {"type": "object"}


def _flattened(schema: Json, root: Json, where: str, followed: tuple[str, ...]) -> Json:
    reference = optional(schema.get("$ref"), str, f"{where}.$ref")
    if reference.startswith("#/") and reference not in followed:
        target = root
        for part in reference.split("/")[1:]:
            target = optional(target.get(part), dict, f"{where}.$ref")
        schema = target | {key: value for key, value in schema.items() if key != "$ref"}
        return _flattened(schema, root, where, (*followed, reference))
    if not any(key in schema for key in _COMBINATORS):
        return {"properties": {}} | schema

    flat = {key: value for key, value in schema.items() if key not in _COMBINATORS}
    properties = dict(optional(flat.get("properties"), dict, f"{where}.properties"))
    required = list(optional(flat.get("required"), list, f"{where}.required"))
    for key in _COMBINATORS:
        branches = [
            _flattened(branch, root, place, followed)
            for branch, place in objects(schema.get(key), f"{where}.{key}")
        ]
        needs = [optional(b.get("required"), list, f"{where}.required") for b in branches]
        holds = any if key == "allOf" else all
        for name in (name for names in needs for name in names):
            if name not in required and holds(name in names for names in needs):
                required.append(name)
        for name, forms in _property_forms(branches, where).items():
            merged = {"allOf" if key == "allOf" else "anyOf": forms}
            properties.setdefault(name, forms[0] if len(forms) == 1 else merged)
    return flat | {"properties": properties} | ({"required": required} if required else {})


def _property_forms(branches: list[Json], where: str) -> dict[str, list[Json]]:
    forms: dict[str, list[Json]] = {}
    for branch in branches:
        for name, form in optional(branch["properties"], dict, f"{where}.properties").items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    return forms
