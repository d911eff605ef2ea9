"""Writes functions and objects as bytes that are the same in every process, so that they can be hashed.

The user's own functions and classes count by their code and all that it uses. A library's classes and modules count by
name. The bytes are never stored or unpickled.
"""

import contextlib
import enum
import inspect
import io
import numbers
import os
import pickle
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import attrs

from atomic.fork.code import (
    OPAQUE,
    captured_by,
    is_context,
    is_users_file,
    is_users_module,
    mark_of,
    mark_of_callable,
    source_of,
    source_of_file,
)

_CONSTANTS = (str, bytes, numbers.Number, tuple, list, dict, set, frozenset, enum.Enum, PurePath, re.Pattern, type)
_WRAPPED = ("__func__", "__wrapped__", "fget", "func")
"""Where a static or cached method, or a property, keeps its function."""
_MOST_OBJECTS = 1 << 21
"""A part is written as often as it occurs, so a small value that repeats its parts could take hours."""


class _StablePickler(pickle.Pickler):
    """A pickler that replaces each object with the parts that determine how it behaves."""

    def __init__(self, file: io.BytesIO, deps: object) -> None:
        super().__init__(file)
        self.fast = True  # No back references, which tell equal values apart by identity.
        self._deps = deps
        self._seen: set[object] = set()
        self._written = 0

    def persistent_id(self, value: Any) -> object:
        """Count each object, and sort a set, for which each process has its own order."""
        self._written += 1
        if self._written > _MOST_OBJECTS:
            raise OverflowError
        return sorted(value, key=repr) if type(value) in (set, frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        """Write an object as the tuple of its parts."""
        if value is tuple:  # It is written by name, or writing any tuple of parts would never end.
            return NotImplemented
        parts = self._parts(value)
        if parts is NotImplemented:
            return NotImplemented
        return tuple, (parts,)

    def _parts(self, value: Any) -> Any:
        """Return the parts that stand for an object, or `NotImplemented` to leave it to pickle."""
        kind = type(value)
        if value is os.environ:
            return ()
        if value is self._deps:
            return (OPAQUE,)
        if is_context(value):
            return (value.inputs,)
        if kind is FunctionType or isinstance(value, type):
            if value in self._seen:
                return (value.__qualname__,)
            self._seen.add(value)
            if kind is FunctionType:
                return source_of(value), captured_by(value)
            return _parts_of_class(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if isinstance(value, ModuleType):
            file = getattr(value, "__file__", None)
            if is_users_file(file):
                return source_of_file(Path(str(file)), [], set())
            return value.__name__, mark_of((), value.__name__)
        if kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType):
            return value.__name__, mark_of_callable(value)
        if isinstance(value, enum.Enum):
            return kind.__qualname__, value.name, value.value
        if attrs.has(kind):
            return kind, [getattr(value, f.name) for f in attrs.fields(kind) if f.metadata.get("asked", True)]
        if hasattr(value, "cache_info"):  # A function under `functools.cache`.
            return (value.__wrapped__,)
        try:
            reduced = value.__reduce_ex__(4)
        except TypeError:
            return NotImplemented
        if isinstance(reduced, str):
            return (reduced,)
        # After the constructor, its arguments and the state, `__reduce_ex__` gives a collection's items as iterators.
        return [list(part) if index > 2 and hasattr(part, "__next__") else part for index, part in enumerate(reduced)]


def _parts_of_class(kind: type) -> tuple[object, ...]:
    """Return a class's name, the members and defaults that the user gave it, and the marks of it and its bases."""
    users_bases = [base for base in kind.__mro__ if is_users_module(sys.modules.get(base.__module__))]
    members = [member for base in users_bases for member in _members(base)]
    defaults = _defaults(kind) if users_bases else []
    return kind.__qualname__, members, defaults, [mark_of_callable(base) for base in kind.__mro__]


def _members(kind: type) -> Iterator[tuple[str, object]]:
    """Yield the methods and constants that someone wrote in a class, but none that Python or a decorator made."""
    for name, member in vars(kind).items():
        if inspect.ismethoddescriptor(member) or isinstance(member, property):
            member = next((getattr(member, each) for each in _WRAPPED if hasattr(member, each)), None)
        if type(member) is FunctionType:
            if os.path.isabs(member.__code__.co_filename) and not name.startswith("__annotate"):
                yield name, member
        elif isinstance(member, _CONSTANTS) and not name.endswith("_"):
            yield name, member


def _defaults(kind: type) -> list[object]:
    """Return the defaults of a class's constructor, which is the only place where a record keeps them."""
    with contextlib.suppress(ValueError, TypeError):
        return [each.default for each in inspect.signature(kind).parameters.values()]
    return []


def serialise(values: tuple[object, ...], deps: object) -> bytes:
    """Return the bytes that stand for these values. The object `deps` is not looked into.

    Raises `OverflowError` if there are too many objects, and pickle's own error for one that has no readable state,
    such as a socket.
    """
    file = io.BytesIO()
    _StablePickler(file, deps).dump(values)
    return file.getvalue()
