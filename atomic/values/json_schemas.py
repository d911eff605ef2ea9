"""Writes the JSON Schema of a user's type.

Pydantic describes its models, and msgspec describes most other types. Neither takes every mixture, such as a list of
models or a union of dataclasses. Such a type is taken apart here until each part is one that a library describes.
"""

import dataclasses
import inspect
import itertools
import re
import types
import typing
from pathlib import PurePath
from typing import Any

import attrs
import msgspec

from atomic.values.descriptions import FIXED_DESCRIPTIONS
from atomic.values.errors import InvalidInput
from atomic.values.type_hints import (
    LISTS,
    MAPPINGS,
    describe,
    is_a,
    is_pydantic,
    is_pydantic_annotation,
    is_record,
    is_union,
    origin_of,
)

Schema = dict[str, Any]


def schema_of(kind: Any) -> Schema:
    """Return the schema of a type, with every class that it refers to under `$defs`."""
    writer = _Writer()
    schema = writer.write(kind)
    for definition in writer.definitions.values():
        _replace_own_docstring(definition)
    if writer.definitions:
        schema["$defs"] = writer.definitions
    if reference := schema.pop("$ref", None):  # Providers want the object itself at the top.
        name = reference.rpartition("/")[2]
        schema |= schema["$defs"][name]
        if f'"{reference}"'.encode() not in msgspec.json.encode(schema):  # A recursive type still refers to it.
            del schema["$defs"][name]
        if not schema["$defs"]:
            del schema["$defs"]
    return schema


def move_definitions(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """Add a schema's `$defs` to `definitions`, and return the rest of it.

    They are renamed if another class already has one of their names.
    """
    theirs = schema.get("$defs", {})
    if any(definitions.get(name, definition) != definition for name, definition in theirs.items()):
        suffix = _free_suffix(list(theirs), definitions)
        text = msgspec.json.encode(schema).decode()
        schema = msgspec.json.decode(re.sub(r'("#/\$defs/[^"]+)"', rf'\g<1>{suffix}"', text))
        schema["$defs"] = {name + suffix: definition for name, definition in schema["$defs"].items()}
    definitions |= schema.pop("$defs", {})
    return schema


def _free_suffix(names: list[str], definitions: dict[str, Schema]) -> str:
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    return next(suffix for suffix in suffixes if all(name + suffix not in definitions for name in names))


def _replace_own_docstring(definition: Schema) -> None:
    for kind, description in FIXED_DESCRIPTIONS.items():
        if inspect.cleandoc(definition.get("description", "")) != inspect.getdoc(kind):
            continue
        if description is None:
            del definition["description"]
        else:
            definition["description"] = description


def _schema_of_unknown(kind: Any) -> Schema:
    """Describe a class that msgspec does not know, or tell msgspec to refuse it."""
    if is_a(kind, PurePath):
        return {"type": "string"}
    if kind is object:
        return {}
    raise TypeError(kind)


def _reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


class _Writer:
    """Collects the definitions that the parts of one schema refer to."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._record_names: dict[Any, str] = {}

    def write(self, kind: Any) -> Schema:
        """Return the schema of a type, and add the classes that it refers to to `definitions`."""
        if is_pydantic(kind):
            return move_definitions(kind.model_json_schema(), self.definitions)
        if is_pydantic_annotation(kind):
            import pydantic

            return move_definitions(pydantic.TypeAdapter(kind).json_schema(), self.definitions)
        try:
            whole = msgspec.json.schema(kind, schema_hook=_schema_of_unknown)
        except TypeError:
            return self._write_in_parts(kind)
        return move_definitions(whole, self.definitions)

    def _write_in_parts(self, kind: Any) -> Schema:
        origin = origin_of(kind)
        args = typing.get_args(kind)
        if origin in (typing.Annotated, typing.Required, typing.NotRequired, typing.Final):
            return self.write(args[0])
        if isinstance(kind, typing.NewType):
            return self.write(kind.__supertype__)
        if type(kind).__name__ == "TypeAliasType":  # What `type Name = ...` makes, from Python 3.12.
            return self.write(kind.__value__)
        if is_union(kind):
            return {"anyOf": [self.write(member) for member in args]}
        if origin is tuple and args and args[-1] is not ...:
            items = [self.write(item) for item in args]
            return {"type": "array", "minItems": len(items), "maxItems": len(items), "prefixItems": items}
        if origin in LISTS and args:
            return {"type": "array", "items": self.write(args[0])}
        if origin in MAPPINGS and args:
            schema = self.write(types.GenericAlias(dict, (args[0], Any)) if _is_plain_key(args[0]) else dict)
            return schema | {"additionalProperties": self.write(args[1])}
        if is_record(origin) or typing.is_typeddict(origin):
            return self._write_record(kind)
        advice = "Use an attrs class, a dataclass, a TypedDict or a pydantic model."
        raise InvalidInput(f"{describe(kind)} has no JSON Schema. {advice}")

    def _write_record(self, kind: Any) -> Schema:
        if kind in self._record_names:
            return _reference(self._record_names[kind])
        record = origin_of(kind)
        name = self._record_names[kind] = record.__name__ + _free_suffix([record.__name__], self.definitions)
        schema = self.definitions[name] = {"title": record.__name__}  # Entered first, since a field may refer to it.
        if record.__doc__ and not record.__doc__.startswith(f"{record.__name__}("):  # Not a dataclass's made-up one.
            schema["description"] = record.__doc__.strip()
        hints = typing.get_type_hints(record, include_extras=True)
        arguments = dict(zip(getattr(record, "__parameters__", ()), typing.get_args(kind), strict=False))
        fields = _fields_of(record)
        schema["type"] = "object"
        schema["properties"] = {field: self.write(_filled_in(hints.get(field, Any), arguments)) for field in fields}
        schema["required"] = [field for field, required in fields.items() if required]
        return _reference(name)


def _is_plain_key(kind: Any) -> bool:
    """Return whether msgspec can describe a mapping with such keys."""
    return isinstance(kind, type) or typing.get_origin(kind) is typing.Literal


def _fields_of(record: Any) -> dict[str, bool]:
    """Return the names of a record's fields, and whether each is required."""
    if attrs.has(record):
        return {field.name: field.default is attrs.NOTHING for field in attrs.fields(record) if field.init}
    if typing.is_typeddict(record):
        return {name: name in record.__required_keys__ for name in record.__annotations__}
    return {
        field.name: field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        for field in dataclasses.fields(record)
        if field.init
    }


def _filled_in(hint: Any, arguments: dict[Any, Any]) -> Any:
    """Replace the type variables in a field of a generic record."""
    if isinstance(hint, typing.TypeVar):
        return arguments.get(hint, Any)
    if typing.get_origin(hint) and (variables := getattr(hint, "__parameters__", ())):
        return hint[tuple(arguments.get(variable, Any) for variable in variables)]
    return hint
