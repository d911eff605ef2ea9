"""Strict checking of plain data against a declared type."""

import datetime
import enum
import functools
import math
import reprlib
import types
import typing
import uuid
from collections import abc
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path, PurePath
from typing import Any, Literal

import attrs
import cattrs
import cattrs.cols
import cattrs.errors
import msgspec

from atomic.values.errors import InvalidInput

Hook = Callable[[Any, Any], Any]

_WORDS: dict[object, str] = {
    str: "text",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    datetime.date: "a date, as 2025-01-20",
    datetime.datetime: "a date and time, as 2025-01-20T14:30:00Z",
    datetime.time: "a time, as 14:30:00",
}
_LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.MutableSequence, abc.Set)
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_WRITTEN_AS_TEXT = (datetime.date, datetime.time, datetime.timedelta, uuid.UUID, Decimal, bytes)


def is_union(kind: object) -> bool:
    return typing.get_origin(kind) in (typing.Union, types.UnionType)


def is_pydantic(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate")


def is_record(kind: object) -> bool:
    return isinstance(kind, type) and (attrs.has(kind) or hasattr(kind, "__dataclass_fields__"))


def describe(kind: Any) -> str:
    """The type in a user's words, to follow "expected"."""
    origin, args = _origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        return describe(args[0])
    if is_union(kind):
        return " or ".join(map(describe, args))
    if origin is Literal:
        return "one of " + ", ".join(map(repr, args))
    if _is_a(kind, enum.Enum):
        return "one of " + ", ".join(repr(member.value) for member in kind)
    if origin in _LISTS:
        return "a list"
    if origin in _MAPPINGS or is_record(kind) or typing.is_typeddict(kind):
        return "an object"
    if kind in (None, types.NoneType):
        return "null"
    return "a path" if _is_a(kind, PurePath) else _WORDS.get(kind) or f"a {getattr(kind, '__name__', kind)}"


def mismatch(value: object, kind: object) -> ValueError:
    return ValueError(f"expected {describe(kind)}, got {reprlib.repr(value)}")


def _is_a(kind: object, bases: type | tuple[type, ...]) -> bool:
    return isinstance(kind, type) and not typing.get_origin(kind) and issubclass(kind, bases)


def _origin(kind: object) -> Any:
    return typing.get_origin(kind) or kind


def _exact(value: object, kind: Any) -> object:
    if type(value) is kind or (kind is str and isinstance(value, str)):
        return value
    if issubclass(kind, enum.Enum):  # cattrs sends an enum that is also a `str` or an `int` here.
        return _choice(value, kind)
    raise mismatch(value, kind)


def _null(value: object, kind: Any) -> None:
    if value is not None:
        raise mismatch(value, kind)


def _number(value: Any, kind: Any) -> float:
    if type(value) in (int, float) and math.isfinite(value):
        return float(value)
    raise mismatch(value, kind)


def _choice(value: object, kind: Any) -> object:
    """Compares types too, because `True == 1`."""
    for choice in typing.get_args(kind) or kind:
        written = choice.value if isinstance(choice, enum.Enum) else choice
        if value is choice or (type(value) is type(written) and value == written):
            return choice
    raise mismatch(value, kind)


def _path(value: object, kind: Any) -> object:
    if isinstance(value, str | PurePath):
        return kind(value)
    raise mismatch(value, kind)


def _from_text(value: object, kind: Any) -> object:
    try:
        found = msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise mismatch(value, kind) from None
    if isinstance(found, Decimal) and not found.is_finite():
        raise mismatch(value, float)
    return found


def _shaped(hook: Hook, shapes: tuple[type, ...], keep: type | tuple[()] = ()) -> Hook:
    """Guards a cattrs hook, which would otherwise take a string for a list of letters."""

    def structure(value: object, kind: Any) -> object:
        if isinstance(value, shapes):
            return hook(value, kind)
        if isinstance(value, keep):
            return value
        raise mismatch(value, kind)

    return structure


class StrictConverter(cattrs.Converter):
    """A converter that never coerces: `"false"` is no boolean, and `None` is no text."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        hooks: list[tuple[Callable[[Any], bool], Hook]] = [
            (lambda kind: kind in (None, types.NoneType), _null),
            (lambda kind: kind is object, lambda value, _: value),
            (lambda kind: typing.get_origin(kind) is Literal or _is_a(kind, enum.Enum), _choice),
            (lambda kind: _is_a(kind, _WRITTEN_AS_TEXT), _from_text),
            (is_pydantic, lambda value, kind: kind.model_validate(value)),
        ]
        for applies, hook in hooks:
            self.register_structure_hook_func(applies, hook)
        for exact in (str, int, bool):
            self.register_structure_hook(exact, _exact)
        self.register_structure_hook(float, _number)
        self.register_structure_hook(bytes, _from_text)
        self.register_structure_hook(enum.Enum, _choice)
        self.register_structure_hook(Path, _path)
        self.register_structure_hook_factory(is_union, self._union)
        self.register_structure_hook_factory(lambda kind: _origin(kind) in _LISTS, self._list)
        self.register_structure_hook_factory(lambda kind: _origin(kind) in _MAPPINGS, self._mapping)
        self.register_structure_hook_factory(is_record, self._record)
        self.register_structure_hook_factory(typing.is_typeddict, self._typed_dict)

    def fields_hook(self, kind: Any) -> Hook:
        """Builds a record from a mapping of its fields."""
        return self.gen_structure_attrs_fromdict(kind)

    def _record(self, kind: Any) -> Hook:
        return _shaped(self.fields_hook(kind), (dict,), keep=kind)

    def _typed_dict(self, kind: Any) -> Hook:
        return _shaped(self.gen_structure_typeddict(kind), (dict,))

    def _list(self, kind: Any) -> Hook:
        origin, args = _origin(kind), typing.get_args(kind)
        if origin is tuple and args and args[-1] is not ...:
            return _shaped(self._structure_tuple, (list, tuple))
        listed: Any = types.GenericAlias(list, args[:1] or (Any,))
        items = cattrs.cols.list_structure_factory(listed, self)
        build = origin if origin in (tuple, set, frozenset) else set if origin is abc.Set else list
        return _shaped(lambda value, _: build(items(value, listed)), (list, tuple, set, frozenset))

    def _mapping(self, kind: Any) -> Hook:
        key, item = typing.get_args(kind) or (Any, Any)
        written: Any = types.GenericAlias(dict, (Any, item))
        items: Hook = cattrs.cols.mapping_structure_factory(written, self)

        def parse_key(name: object) -> object:  # JSON writes every key as text.
            return int(name) if key is int and isinstance(name, str) else self.structure(name, key)

        return _shaped(lambda value, _: {parse_key(k): v for k, v in items(value, written).items()}, (abc.Mapping,))

    def _union(self, union: Any) -> Hook:
        members = [member for member in typing.get_args(union) if member is not types.NoneType]
        optional = len(members) < len(typing.get_args(union))
        tagged = {member.tag: member for member in members if attrs.has(member) and hasattr(member, "tag")}

        def structure(value: Any, _: Any) -> object:
            if value is None and optional:
                return None
            if len(members) == 1:
                return self.structure(value, members[0])
            if tagged and isinstance(value, dict) and value.get("type") in tagged:
                return self.structure(value, tagged[value["type"]])
            for member in sorted(members, key=lambda member: member is not type(value)):
                try:
                    return self.structure(value, member)
                except Exception:
                    continue
            raise mismatch(value, union)

        return structure


def _reason(error: BaseException, _kind: object) -> str:
    if isinstance(error, KeyError):
        return "is required"
    if isinstance(error, cattrs.errors.ForbiddenExtraKeysError):
        return "has no field named " + ", ".join(sorted(map(repr, error.extra_fields)))
    return str(error)


def convert(converter: cattrs.Converter, value: object, kind: Any, what: str, spell: Callable[[str], str] = str) -> Any:
    """Structures `value`, or raises `InvalidInput` naming `what` and the place of each mistake."""
    try:
        return converter.structure(value, kind)
    except Exception as error:
        problems = (line.rpartition(" @ \0") for line in cattrs.transform_error(error, "\0", _reason))
        lines = [f"{what}{spell(place)}: {reason}" for reason, _, place in problems]
        raise InvalidInput("\n".join(lines[:10])) from None


@functools.cache
def users_converter() -> StrictConverter:
    return StrictConverter(forbid_extra_keys=True)


def check(value: object, kind: Any, what: str) -> Any:
    """`value` as an instance of a user's type. Takes JSON data, or values that already have the type."""
    if type(value) is kind and kind in (str, int, bool):
        return value
    return convert(users_converter(), value, kind, what)


def json_schema(kind: Any) -> dict[str, Any]:
    """The JSON Schema of a user's type."""

    def custom(unknown: Any) -> dict[str, Any]:
        if _is_a(unknown, PurePath):
            return {"type": "string"}
        if unknown is object:
            return {}
        raise InvalidInput(f"{describe(unknown)} has no JSON Schema. Use an attrs class, dataclass or TypedDict.")

    schema: dict[str, Any] = (
        kind.model_json_schema() if is_pydantic(kind) else msgspec.json.schema(kind, schema_hook=custom)
    )
    if reference := schema.pop("$ref", None):  # Providers want the object itself at the top.
        name = reference.rpartition("/")[2]
        schema |= schema["$defs"][name]
        if f'"{reference}"'.encode() not in msgspec.json.encode(schema):
            del schema["$defs"][name]
        if not schema["$defs"]:
            del schema["$defs"]
    return schema
