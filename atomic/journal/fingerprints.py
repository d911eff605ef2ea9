"""Short hashes of what shapes a step's result: a function's code, and the values that it captures.

Only the hash is kept. It is `UNKNOWN` where it cannot be had, and a fork then runs the step again.
"""

import hashlib
import marshal
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PosixPath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

UNKNOWN = "?"
WRITES = "+files"
"""Ends the hash of code that may change files, and so of all that holds it."""
_HARMLESS = "."
"""Ends the hash of a tool that holds no such code."""

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
_SINKS = ("append", "extend", "add")
"""Methods whose result does not depend on what their collection holds."""
_WRITERS = re.compile(
    r"\b(open|write_\w+|touch|mkdir|makedirs|rename|remove|unlink|rmtree|shutil|copy(2|file|tree)|extractall|save\w*"
    r"|to_(csv|excel|parquet)|\w*subprocess\w*|Popen|system|\w+_process)\b"
)
"""Names by which code writes a file or starts a process."""
_MARK = WRITES.encode()
_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen")
_ALLOWANCE, _PER_STEP = 1 << 25, 1 << 11
"""Bytes that a run may hash, so that a loop which captures an ever longer list stays linear."""
_SLOWER = 8
"""How much more a byte costs where the values are not plain data."""


class Fingerprints:
    """Those of one run. The globals that a function uses count as they were at its first call."""

    def __init__(self) -> None:
        self.deps: object = None
        self._known: dict[int, tuple[object, str]] = {}
        self._allowance = _ALLOWANCE

    def of_call(self, function: Any, args: tuple[object, ...], options: Mapping[str, object]) -> str:
        """Plain arguments are left out, since the hash of what a step was asked has them."""
        values: list[object] = [_simply(each) for each in args if type(each) not in _PLAIN] if args else []
        if options:
            values.append(options)
        kind, fixed = type(function), function
        if kind is FunctionType:
            fixed = function.__code__
            if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
                values += captured_by(function)
        elif kind is BuiltinFunctionType and function.__name__ in _SINKS:
            fixed = _SINKS
        elif kind is not type and not (kind is BuiltinFunctionType and type(function.__self__) is ModuleType):
            return self.of(function, *values, ending=_HARMLESS)
        if (known := self._known.get(id(fixed))) is None:
            parts = source_of(function) if kind is FunctionType else (fixed, _writing([function.__name__]))
            known = self._known[id(fixed)] = fixed, self.of(*parts, ending=_HARMLESS)
        return self.of(known[1], *values, ending=_HARMLESS) if values and known[1] != UNKNOWN else known[1]

    def of(self, *values: Any, ending: str = "") -> str:
        self._allowance += _PER_STEP
        if self._allowance < 0:
            return UNKNOWN
        try:
            data = marshal.dumps(values, 2)  # Later versions write equal values differently.
        except ValueError:
            from atomic.journal.sources import serialise

            try:
                data = serialise(values, self.deps)
            except Exception:  # Such as a connection or a lock.
                self._allowance -= _SLOWER * _PER_STEP
                return UNKNOWN
            self._allowance -= _SLOWER * len(data)
        self._allowance -= len(data)
        return hashlib.blake2b(data, digest_size=6).hexdigest() + (WRITES if _MARK in data else ending)


def may_write(recipe: object) -> bool:
    """Of a tool node's hash. A shell step may, and so may a tool that has no hash."""
    return not str(recipe).endswith(_HARMLESS)


def _simply(value: object) -> object:
    """A path is common, and as text it stays on the quick way."""
    return ("path", str(value)) if type(value) is PosixPath else value


def _writing(names: Iterable[str]) -> str | None:
    return WRITES if _WRITERS.search(" ".join(names)) else None


def is_users(file: str | None) -> bool:
    return file is not None and not file.startswith(_LIBRARIES) and "-packages" + os.sep not in file


def _instructions(code: CodeType) -> tuple[Any, ...]:
    """Without positions, so that an edit elsewhere in the file, or of a comment, changes nothing."""
    constants = [_instructions(each) if type(each) is CodeType else each for each in code.co_consts]
    return code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, constants


def source_of(function: FunctionType) -> tuple[object, ...]:
    code, used = function.__code__, []
    names = sorted(set(names_in(code)))
    for name in filter(function.__globals__.__contains__, names if is_users(code.co_filename) else ()):
        value = function.__globals__[name]
        if isinstance(value, ModuleType) and is_users(getattr(value, "__file__", None)):
            value = [vars(value).get(each) for each in names]
        elif isinstance(value, ModuleType):
            value = value.__name__
        used.append(value)
    return marshal.dumps(_instructions(code), 2), used, _writing(names)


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
        values.append(None if unread else _simply(value))
    return values


def is_context(value: object) -> bool:
    return type(value).__module__ == "atomic.authoring.context" and type(value).__name__ == "Context"


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that it names, with those of the functions inside it."""
    return [*code.co_names, *(name for each in code.co_consts if type(each) is CodeType for name in names_in(each))]
