"""Writes functions and objects as bytes that are the same in every process, so that they can be hashed.

The bytes are never stored or unpickled.
"""

import abc
import contextlib
import enum
import inspect
import io
import numbers
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import attrs

from atomic.fork.code import captured_by, is_context, is_users_file, is_users_module, source_of, source_of_file
from atomic.workspace.worktrees import Worktree

_CONSTANTS = (str, bytes, numbers.Number, tuple, list, dict, set, frozenset, enum.Enum, PurePath, re.Pattern, type)
_WRAPPED = ("__func__", "__wrapped__", "fget", "func")
"""Where a static or cached method, or a property, keeps its function."""
_MOST_OBJECTS = 1 << 21
"""A part is written as often as it occurs, so a small value that repeats its parts could take hours."""


class StablePickler(pickle.Pickler, abc.ABC):
    """A pickler that replaces each object with the parts that determine how it behaves.

    A subclass says what stands for code. The object `deps` is not looked into.
    """

    def __init__(self, deps: object) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self.fast = True  # No back references, which tell equal values apart by identity.
        self._deps = deps
        self._seen: set[object] = set()
        self._written = 0

    def bytes_of(self, values: tuple[object, ...]) -> bytes:
        """Return the bytes that stand for these values.

        Raises `OverflowError` if there are too many objects, and pickle's own error for one that has no readable state,
        such as a socket.
        """
        self.dump(values)
        return self._file.getvalue()

    @abc.abstractmethod
    def parts_of_code(self, code: Any) -> tuple[object, ...]:
        """Return what stands for a function, a class or a module."""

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
        parts = self.parts_of(value)
        if parts is NotImplemented:
            return NotImplemented
        return tuple, (parts,)

    def parts_of(self, value: Any) -> Any:
        """Return the parts that stand for an object, or `NotImplemented` to leave it to pickle."""
        kind = type(value)
        if value is os.environ or value is self._deps:
            return ()
        if is_context(value):
            return (value.inputs,)
        if kind is FunctionType or isinstance(value, type):
            if value in self._seen:
                return (value.__qualname__,)
            self._seen.add(value)
            return self.parts_of_code(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if isinstance(value, ModuleType) or (kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType)):
            return self.parts_of_code(value)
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


class ValuePickler(StablePickler):
    """Writes values apart from their code. A function counts by its name and what it captures.

    `portable` replaces the paths of the run's folders in a text, which differ in a fork and on another host. The
    functions, classes and modules that it meets are added to `met`.
    """

    def __init__(self, deps: object, portable: Callable[[str], str], met: list[Any]) -> None:
        super().__init__(deps)
        self._portable = portable
        self._met = met

    def persistent_id(self, value: Any) -> object:
        """Write a text that may hold a path so that it is the same wherever the run's folders are."""
        written = super().persistent_id(value)
        return self._portable(value) if type(value) is str and "/" in value else written

    def parts_of(self, value: Any) -> Any:
        """Return the parts that stand for an object. A worktree's branch is named after its run, so it is left out."""
        if isinstance(value, PurePath):
            return "path", str(value)
        return (value.path,) if type(value) is Worktree else super().parts_of(value)

    def parts_of_code(self, code: Any) -> tuple[object, ...]:
        """Return the name of a function, a class or a module, and what a function captures."""
        self._met.append(code)
        return code.__name__, captured_by(code) if type(code) is FunctionType else ()


class CodePickler(ValuePickler):
    """Writes the user's own functions and classes with all that they use. A library's classes count by name."""

    def parts_of_code(self, code: Any) -> tuple[object, ...]:
        """Return what a function, a class or a module does, and what a function captures."""
        if type(code) is FunctionType:
            return source_of(code), captured_by(code)
        if isinstance(code, type):
            return parts_of_class(code)
        if type(code) is BuiltinFunctionType:
            return code.__module__, code.__name__
        file = getattr(code, "__file__", None)
        return source_of_file(Path(str(file)), [], set()) if is_users_file(file) else (code.__name__,)


def parts_of_class(kind: type) -> tuple[object, ...]:
    """Return a class's name, and the members and defaults that the user gave it."""
    users_bases = [base for base in kind.__mro__ if is_users_module(sys.modules.get(base.__module__))]
    members = [member for base in users_bases for member in _members(base)]
    defaults = _defaults(kind) if users_bases else []
    return kind.__qualname__, members, defaults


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
