"""Checks plain data strictly against a type that a user declared, and gives that type's JSON Schema."""

from typing import Any


def needs_no_check(value: object, kind: object) -> bool:
    """Return whether a value is plainly of its type. That is the commonest case, and it saves loading cattrs."""
    return type(value) is kind and kind in (str, int, bool)


def check(value: object, kind: Any, what: str) -> Any:
    """Return a value as an instance of a user's type. It may be JSON data, or have the type already.

    Raises `InvalidInput`, naming `what` and the place of each mistake, if the value does not fit.
    """
    if needs_no_check(value, kind):
        return value
    from atomic.values.converters import convert, users_converter  # cattrs loads slowly.

    return convert(users_converter(), value, kind, what)


def json_schema(kind: Any) -> dict[str, Any]:
    """Return the JSON Schema of a user's type, or raise `InvalidInput` if it has none."""
    from atomic.values.json_schemas import schema_of  # Most commands never need a schema.

    return schema_of(kind)
