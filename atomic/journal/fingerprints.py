"""Short hashes of what shapes a step's result: a function's code, and the values that it captures.

Only the hash is kept. It is `UNKNOWN` where it cannot be had, and a fork then runs the step again.
"""

import hashlib
import marshal
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

UNKNOWN = "?"

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
_SINKS = ("append", "extend", "add")
"""Methods whose result does not depend on what their collection holds."""
_ALLOWANCE, _PER_STEP = 1 << 25, 1 << 11
"""Bytes that a run may hash, so that a loop which captures an ever longer list stays linear."""


class Fingerprints:
    """Those of one run. The globals that a function uses count as they were at its first call."""

    def __init__(self) -> None:
        self.deps: object = None
        self._known: dict[int, tuple[object, str]] = {}
        self._allowance = _ALLOWANCE

    def of_call(self, function: Callable[..., Any], args: tuple[object, ...], options: Mapping[str, object]) -> str:
        """Plain arguments are left out, since the hash of what a step was asked has them."""
        values: list[object] = [each for each in args if type(each) not in _PLAIN]
        if options:
            values.append(options)
        if type(function) is BuiltinFunctionType and function.__name__ in _SINKS:
            return self.of(function.__name__, *values)
        if type(function) is not FunctionType:
            return self.of(function, *values)
        known = self._known.get(id(code := function.__code__))
        if known is None:
            from atomic.journal.sources import source_of

            known = self._known[id(code)] = code, self._hash(lambda: source_of(function, self.deps))
        if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
            values += captured_by(function)
        return self.of(known[1], *values) if values and known[1] != UNKNOWN else known[1]

    def of(self, *values: object) -> str:
        return self._hash(lambda: self._serialise(values))

    def _serialise(self, values: tuple[Any, ...]) -> bytes:
        try:
            return marshal.dumps(values, 2)  # Later versions write equal values differently.
        except ValueError:
            from atomic.journal.sources import serialise

            return serialise(values, self.deps)

    def _hash(self, serialise: Callable[[], bytes]) -> str:
        self._allowance += _PER_STEP
        if self._allowance < 0:
            return UNKNOWN
        try:
            data = serialise()
        except Exception:  # Such as a connection or a lock.
            return UNKNOWN
        self._allowance -= len(data)
        return hashlib.blake2b(data, digest_size=6).hexdigest()


def of_files(paths: Iterable[Path]) -> str:
    """A folder counts by the files under it."""
    hashed, left = hashlib.blake2b(digest_size=6), _ALLOWANCE
    try:
        for path in paths:
            for file in (
                sorted(each for each in path.rglob("*") if ".git" not in each.parts) if path.is_dir() else [path]
            ):
                size = file.stat().st_size if file.is_file() else -1
                if (left := left - size - _PER_STEP) < 0:
                    return UNKNOWN
                hashed.update(repr((str(file.relative_to(path)), size)).encode())
                hashed.update(file.read_bytes() if size > 0 else b"")
    except OSError:
        return UNKNOWN
    return hashed.hexdigest()


def captured_by(function: FunctionType) -> list[object]:
    """Of the workflow's context, only the inputs count, and only for a function that looks at them."""
    values: list[object] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        try:
            value = cell.cell_contents
        except ValueError:
            value = None
        unread = type(value) not in _PLAIN and is_context(value) and "inputs" not in names_in(function.__code__)
        values.append(None if unread else value)
    return values


def is_context(value: object) -> bool:
    return type(value).__module__ == "atomic.authoring.context" and type(value).__name__ == "Context"


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that it names, with those of the functions inside it."""
    return [*code.co_names, *(name for each in code.co_consts if type(each) is CodeType for name in names_in(each))]
