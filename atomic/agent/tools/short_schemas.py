"""Shortens the JSON Schema of a tool's parameters, which is paid for with every request."""

from collections import Counter
from collections.abc import Iterator

from atomic.values.records import Json

_DEFINITION = "#/$defs/"
_EMPTY_DEFAULTS: tuple[Json, ...] = (None, False, "", [], {})
_ONE_SCHEMA = ("items", "additionalProperties")
_LISTS_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMAS_BY_NAME = ("properties", "$defs")


def shortened(schema: Json) -> Json:
    """Return a schema without what tells a model nothing. Arguments that fit it also fit the original.

    Titles and empty defaults go, and so does `null` where leaving a field out means the same. A definition that is
    used once is written in its place.
    """
    uses = Counter(each["$ref"] for each in _all_schemas(schema) if "$ref" in each)
    definitions = {_DEFINITION + name: each for name, each in schema.get("$defs", {}).items()}
    used_once = {reference: each for reference, each in definitions.items() if uses[reference] == 1}
    kept = {name: each for name, each in schema.get("$defs", {}).items() if _DEFINITION + name not in used_once}
    return _shorten(schema | {"$defs": kept}, used_once)


def _all_schemas(schema: Json) -> Iterator[dict[str, Json]]:
    """Yield a schema and every one inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get(key) for key in _ONE_SCHEMA]
    inner += [each for key in _LISTS_OF_SCHEMAS for each in schema.get(key, ())]
    inner += [each for key in _SCHEMAS_BY_NAME for each in schema.get(key, {}).values()]
    for each in inner:
        yield from _all_schemas(each)


def _shorten(schema: Json, used_once: dict[str, Json]) -> Json:
    if not isinstance(schema, dict):
        return schema
    schema = _without_null(schema)
    if schema.get("$ref") in used_once:
        schema = used_once[schema["$ref"]] | {key: value for key, value in schema.items() if key != "$ref"}
    short: dict[str, Json] = {}
    for key, value in schema.items():
        if _says_nothing(key, value):
            continue
        if key in _ONE_SCHEMA:
            short[key] = _shorten(value, used_once)
        elif key in _LISTS_OF_SCHEMAS:
            short[key] = [_shorten(each, used_once) for each in value]
        elif key in _SCHEMAS_BY_NAME:
            short[key] = {name: _shorten(each, used_once) for name, each in value.items()}
        else:
            short[key] = value
    return short


def _without_null(schema: dict[str, Json]) -> dict[str, Json]:
    match schema:
        case {"default": None, "anyOf": [only, {"type": "null"}] | [{"type": "null"}, only], **rest}:
            return {**only, **rest}
    return schema


def _says_nothing(key: str, value: Json) -> bool:
    if key == "default":
        return any(value == empty and type(value) is type(empty) for empty in _EMPTY_DEFAULTS)
    return key == "title" or (key in ("required", "$defs") and not value)
