"""The `schema` of a result: a Python type, or a JSON Schema."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from atomic.values.checking import check, json_schema
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, dump, load

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


def schema_json(schema: Any) -> Json:
    """Return the JSON Schema, which is the same in every process. Raises `InvalidInput` for what is no schema."""
    try:
        if isinstance(schema, Mapping):
            _validator(schema)
            return load(dump(dict(schema)))
        return json_schema(schema)
    except (TypeError, NameError) as error:
        raise InvalidInput(f"schema: {schema!r} is neither a usable type nor a JSON Schema: {error}") from None


def typed_value(schema: Any, value: Json) -> Any:
    """Return JSON data as an instance of the schema's type. Raises `InvalidInput`, naming each misfit."""
    if not isinstance(schema, Mapping):
        return check(value, schema, "result")
    from referencing.exceptions import Unresolvable

    try:
        errors = list(_validator(schema).iter_errors(value))
    except Unresolvable as error:
        raise InvalidInput(f"schema: the reference {error.ref!r} must point inside the schema.") from None
    if errors:
        raise InvalidInput("\n".join(f"result{error.json_path[1:]}: {error.message[-500:]}" for error in errors[:10]))
    return value


def _validator(schema: Mapping[str, Json]) -> "Validator":
    import jsonschema
    import referencing

    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        raise InvalidInput(f"schema{error.json_path[1:]} is not valid JSON Schema: {error.message}") from None
    return kind(dict(schema), registry=referencing.Registry())  # The default registry would fetch URLs.
