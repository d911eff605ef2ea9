"""Reads and rewrites JSON Schemas that others wrote, and so expects nothing of their shape."""

from collections.abc import Callable
from urllib.parse import unquote

from atomic.values.records import Json

COMBINATIONS = ("allOf", "anyOf", "oneOf")

_HOLD_SCHEMAS = (*COMBINATIONS, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else", "contains")
_HOLD_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")


def referred_to(reference: Json, root: Json) -> Json:
    """Return the part of `root` that a `$ref` points to, or an empty schema if it points to nothing in there."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return {}
    part = root
    for step in unquote(reference).split("/")[1:]:
        try:
            part = part[int(step) if isinstance(part, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return {}
    return part if isinstance(part, dict) else {}


def dereferenced(schema: Json, root: Json) -> dict[str, Json]:
    """Return a schema with the keywords that its own `$ref` stands for. What is no object gives an empty schema."""
    if not isinstance(schema, dict):
        return {}
    followed = []
    while "$ref" in schema:
        reference = schema["$ref"]
        target = {} if reference in followed else referred_to(reference, root)
        followed.append(reference)
        schema = target | {key: value for key, value in schema.items() if key != "$ref"}
    return dict(schema)


def members(schema: dict[str, Json], keyword: str) -> list[Json]:
    """Return the list under a keyword such as `anyOf` or `required`, which is empty if there is none."""
    found = schema.get(keyword)
    return found if isinstance(found, list) else []


def properties_of(schema: dict[str, Json]) -> dict[str, Json]:
    """Return the schemas of an object's properties, by name."""
    found = schema.get("properties")
    return found if isinstance(found, dict) else {}


def with_parts_changed(schema: dict[str, Json], change: Callable[[dict[str, Json]], Json]) -> dict[str, Json]:
    """Return a copy of a schema in which `change` has replaced each schema that is directly inside it."""

    def changed(part: Json) -> Json:
        if isinstance(part, list):
            return [changed(each) for each in part]
        return change(part) if isinstance(part, dict) else part

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLD_SCHEMAS:
            copy[keyword] = changed(value)
        elif keyword in _HOLD_SCHEMAS_BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: changed(part) for name, part in value.items()}
    return copy
