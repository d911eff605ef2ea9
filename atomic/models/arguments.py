"""Reads a model's arguments as they were meant, where their schema leaves only one meaning.

Models often send `"1"` for 1, `null` for an argument that they mean to leave out, and a list as JSON text. Many do not
stop when they are corrected. What has no single meaning is left as it is, for the tool to refuse.
"""

from atomic.values.records import Json, load
from atomic.values.schema_parts import dereferenced, members, properties_of

_DEEPEST = 32
_DEEPEST_UNION = 4
_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def as_meant(arguments: dict[str, Json], schema: Json) -> dict[str, Json]:
    """Return a call's arguments with each value that does not fit its type replaced by the one that it stands for."""
    meant: dict[str, Json] = _as_meant(arguments, schema, schema, _DEEPEST)
    return meant


def _as_meant(value: Json, schema: Json, root: Json, depth: int) -> Json:
    if not depth:
        return value
    forms = _forms(schema, root, _DEEPEST_UNION)
    if not _allows(forms, value):
        value = _converted(value, forms)
    if not isinstance(value, list | dict):
        return value
    fitting = [form for form in forms if _has_type(value, form)]
    if len(fitting) != 1:
        return value
    [form] = fitting
    if isinstance(value, list):
        positions = members(form, "prefixItems")
        schemas = positions + [form.get("items")] * (len(value) - len(positions))
        return [_as_meant(item, each, root, depth - 1) for item, each in zip(value, schemas, strict=False)]
    return _object_as_meant(value, form, root, depth)


def _object_as_meant(value: dict[str, Json], form: dict[str, Json], root: Json, depth: int) -> dict[str, Json]:
    properties = properties_of(form)
    of_others = None if "patternProperties" in form else form.get("additionalProperties")
    meant = {}
    for name, item in value.items():
        schema = properties.get(name, of_others)
        is_optional = name in properties and name not in members(form, "required")
        is_left_out = item is None and is_optional and not _allows(_forms(schema, root, _DEEPEST_UNION), None)
        if not is_left_out:
            meant[name] = _as_meant(item, schema, root, depth - 1)
    return meant


def _forms(schema: Json, root: Json, depth: int) -> list[dict[str, Json]]:
    """Return the alternatives that a schema allows, which is just itself unless it is a union."""
    schema = dereferenced(schema, root)
    alternatives = members(schema, "anyOf") or members(schema, "oneOf")
    if "type" in schema or not (alternatives and depth):
        return [schema]
    return [form for each in alternatives for form in _forms(each, root, depth - 1)]


def _allows(forms: list[dict[str, Json]], value: Json) -> bool:
    return any(_has_type(value, form) for form in forms)


def _has_type(value: Json, form: dict[str, Json]) -> bool:
    """Return whether a value is of a type that a schema allows. A schema that names no type allows any."""
    choices = [form["const"]] if "const" in form else members(form, "enum")
    allowed = [form["type"]] if isinstance(form.get("type"), str) else members(form, "type")
    allowed = allowed or [_TYPE_NAMES.get(type(choice)) for choice in choices]
    name = _TYPE_NAMES.get(type(value))
    return not allowed or name in allowed or (name == "integer" and "number" in allowed)


def _converted(value: Json, forms: list[dict[str, Json]]) -> Json:
    """Return the value of an allowed type that this one spells, or else this one."""
    meant = value
    if isinstance(value, str):
        try:
            meant = load({"True": "true", "False": "false"}.get(value, value))
        except (ValueError, RecursionError):
            return value
    if isinstance(meant, float) and meant.is_integer() and not _allows(forms, meant):
        meant = int(meant)
    return meant if _allows(forms, meant) else value
