"""Tells what kind of type a hint declares, and describes it to users."""

import datetime
import enum
import reprlib
import types
import typing
from collections import abc
from pathlib import PurePath
from typing import Any, Literal

import attrs

LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.MutableSequence, abc.Set)
"""The types that JSON writes as an array."""
MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)

_DESCRIPTIONS: dict[object, str] = {
    str: "text",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    datetime.date: "a date, as 2025-01-20",
    datetime.datetime: "a date and time, as 2025-01-20T14:30:00Z",
    datetime.time: "a time, as 14:30:00",
}


def origin_of(kind: object) -> Any:
    """Return a type without its arguments, such as `list` for `list[int]`."""
    return typing.get_origin(kind) or kind


def is_a(kind: object, bases: type | tuple[type, ...]) -> bool:
    """Return whether a hint is a subclass of one of the bases. Unlike `issubclass`, it takes any hint."""
    return isinstance(kind, type) and not typing.get_origin(kind) and issubclass(kind, bases)


def is_union(kind: object) -> bool:
    """Return whether a hint is a union, however it is written."""
    return typing.get_origin(kind) in (typing.Union, types.UnionType)


def is_record(kind: object) -> bool:
    """Return whether a hint is an attrs class or a dataclass."""
    return isinstance(kind, type) and (attrs.has(kind) or hasattr(kind, "__dataclass_fields__"))


def is_pydantic(kind: object) -> bool:
    """Return whether a hint is a pydantic model, without importing pydantic."""
    return isinstance(kind, type) and hasattr(kind, "model_validate")


def is_pydantic_annotation(kind: object) -> bool:
    """Return whether a hint is `Annotated` with pydantic's notes around its models, as a discriminated union is."""
    if typing.get_origin(kind) is not typing.Annotated:
        return False
    inner, *notes = typing.get_args(kind)
    return any(type(note).__module__.startswith("pydantic") for note in notes) and _holds_pydantic(inner)


def _holds_pydantic(kind: object) -> bool:
    return is_pydantic(kind) or any(map(_holds_pydantic, typing.get_args(kind)))


def describe(kind: Any) -> str:
    """Return a type in a user's words, to follow "expected"."""
    origin = origin_of(kind)
    args = typing.get_args(kind)
    if origin is typing.Annotated:
        return describe(args[0])
    if is_union(kind):
        return " or ".join(dict.fromkeys(map(describe, args)))
    if origin is Literal:
        return "one of " + ", ".join(map(repr, args))
    if is_a(kind, enum.Enum):
        return "one of " + ", ".join(repr(member.value) for member in kind)
    if origin in LISTS:
        return "a list"
    if origin in MAPPINGS or is_record(kind) or typing.is_typeddict(kind):
        return "an object"
    if kind in (None, types.NoneType):
        return "null"
    if is_a(kind, PurePath):
        return "a path"
    return _DESCRIPTIONS.get(kind) or f"a {getattr(kind, '__name__', kind)}"


def mismatch(value: object, kind: object) -> ValueError:
    """Return the error for a value that does not have the declared type."""
    return ValueError(f"expected {describe(kind)}, got {reprlib.repr(value)}")
