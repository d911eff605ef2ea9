"""Functions and objects as bytes that are the same in every process, to be hashed. Nothing here is stored or loaded.

The user's own functions and classes count by their code and all that it uses. A library's count by name.
"""

import contextlib
import dis
import enum
import inspect
import io
import marshal
import numbers
import os
import pickle
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import attrs

from atomic.fork.fingerprints import (
    OPAQUE,
    captured_by,
    instructions,
    is_context,
    is_users,
    is_users_module,
    mark_of,
    mark_of_callable,
    names_in,
    source_of,
    with_inner,
)

_CONSTANTS = (str, bytes, numbers.Number, tuple, list, dict, set, frozenset, enum.Enum, PurePath, re.Pattern, type)
_WRAPPED = ("__func__", "__wrapped__", "fget", "func")
"""Where a static or cached method, or a property, keeps its function."""
_MOST_OBJECTS = 1 << 21
"""A part is written as often as it occurs, so a small value that repeats its parts could take hours."""


class _Writer(pickle.Pickler):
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
        parts = NotImplemented if value is tuple else self._parts(value)
        return parts if parts is NotImplemented else (tuple, (parts,))

    def _parts(self, value: Any) -> Any:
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
            return (source_of(value), captured_by(value)) if kind is FunctionType else _class(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if isinstance(value, ModuleType):
            file = getattr(value, "__file__", None)
            return (
                _file(Path(str(file)), [], set()) if is_users(file) else (value.__name__, mark_of((), value.__name__))
            )
        if kind is BuiltinFunctionType and isinstance(value.__self__, ModuleType):
            return value.__name__, mark_of_callable(value)
        if isinstance(value, enum.Enum):
            return kind.__qualname__, value.name, value.value
        if attrs.has(kind):
            return kind, [getattr(value, f.name) for f in attrs.fields(kind) if f.metadata.get("asked", True)]
        if hasattr(value, "cache_info"):
            return (value.__wrapped__,)
        try:
            reduced = value.__reduce_ex__(4)
        except TypeError:
            return NotImplemented
        if isinstance(reduced, str):
            return (reduced,)
        return [list(part) if index > 2 and hasattr(part, "__next__") else part for index, part in enumerate(reduced)]


def _class(kind: type) -> tuple[object, ...]:
    own = [base for base in kind.__mro__ if is_users_module(sys.modules.get(base.__module__))]
    members = [member for base in own for member in _members(base)]
    return kind.__qualname__, members, own and _defaults(kind), [*map(mark_of_callable, kind.__mro__)]


def _members(kind: type) -> Iterator[tuple[str, object]]:
    """The methods and constants that someone wrote, and not those that Python or a decorator made."""
    for name, member in vars(kind).items():
        if inspect.ismethoddescriptor(member) or isinstance(member, property):
            member = next((getattr(member, each) for each in _WRAPPED if hasattr(member, each)), None)
        if type(member) is FunctionType:
            if os.path.isabs(member.__code__.co_filename) and not name.startswith("__annotate"):
                yield name, member
        elif isinstance(member, _CONSTANTS) and not name.endswith("_"):
            yield name, member


def _defaults(kind: type) -> list[object]:
    """A record's are in its generated constructor alone."""
    with contextlib.suppress(ValueError, TypeError):
        return [each.default for each in inspect.signature(kind).parameters.values()]
    return []


def imported_by(code: CodeType) -> list[object]:
    """What a function imports as it runs may not be loaded yet, so the user's modules count by their whole files."""
    return _imports(code, [Path(entry) for entry in sys.path if is_users(os.path.join(entry, ""))], set())


def _imports(code: CodeType, roots: list[Path], seen: set[Path]) -> list[object]:
    folder = Path(code.co_filename).parent
    roots = [folder, *roots]
    while folder != folder.parent and (folder / "__init__.py").is_file():
        roots.append(folder := folder.parent)
    found: list[object] = []
    for name in _imported_names(code):
        parts = name.lstrip(".").split(".")
        places = [root.joinpath(*parts[:depth]) for root in roots for depth in range(1, len(parts) + 1)]
        files = [file for place in places for file in (place / "__init__.py", Path(f"{place}.py")) if file.is_file()]
        found += [_file(file, roots, seen) for file in files if file not in seen] if files else [mark_of((), name)]
    return found


def _imported_names(code: CodeType) -> Iterator[str]:
    """`from a import b` may mean the module `a.b`."""
    module = ""
    for each in with_inner(code):
        for step in dis.get_instructions(each):
            if step.opname == "IMPORT_NAME":
                yield (module := step.argval)
            elif step.opname == "IMPORT_FROM":
                yield f"{module}.{step.argval}"


def _file(file: Path, roots: list[Path], seen: set[Path]) -> tuple[object, ...]:
    seen.add(file)
    try:
        code = compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):  # The tool fails on it too, and says why.
        return (OPAQUE,)
    return marshal.dumps(instructions(code), 2), mark_of(names_in(code)), _imports(code, roots, seen)


def serialise(values: tuple[object, ...], deps: object) -> bytes:
    """Raises for what has no state that can be read, such as a socket, and `OverflowError` for too much."""
    _Writer(file := io.BytesIO(), deps).dump(values)
    return file.getvalue()
