"""Functions and objects as bytes that are the same in every process, to be hashed. Nothing here is stored or loaded.

The user's own functions and classes count by their code and all that it uses. A library's count by name.
"""

import enum
import io
import os
import pickle
import sys
from types import FunctionType, MethodType, ModuleType
from typing import Any

import attrs

from atomic.journal.fingerprints import captured_by, is_context, is_users, source_of


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, deps: object) -> None:
        super().__init__(file)
        self.fast = True  # No back references, which tell equal values apart by identity.
        self._deps = deps
        self._seen: set[object] = set()

    def persistent_id(self, value: Any) -> object:
        """Each process has its own order for a set."""
        return sorted(value, key=repr) if type(value) in (set, frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        parts = NotImplemented if value is tuple else self._parts(value)
        return parts if parts is NotImplemented else (tuple, (parts,))

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if value is self._deps or value is os.environ:
            return ()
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
            return (value.__name__,)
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
    members = []
    for base in kind.__mro__:
        module = sys.modules.get(base.__module__)
        if module is None or is_users(getattr(module, "__file__", None)):
            for name, member in vars(base).items():
                member = getattr(member, "__func__", None) or getattr(member, "fget", None) or member
                written = type(member) is FunctionType and os.path.isabs(member.__code__.co_filename)
                is_constant = isinstance(member, str | int | float | tuple | list | dict) and name[0] != "_"
                if (written or is_constant) and not name.startswith("__annotate"):  # Python 3.14 makes that one.
                    members.append((name, member))
    return kind.__qualname__, members


def serialise(values: tuple[object, ...], deps: object) -> bytes:
    """Raises for what has no state that can be read, such as a socket."""
    _Writer(file := io.BytesIO(), deps).dump(values)
    return file.getvalue()
