"""Short hashes of what shapes a step's result: a function's code, and the values that it captures.

Only the hash is stored. Where none can be computed it is `UNKNOWN`, and a fork then runs the step again. The hash of a
tool ends in a mark that says what its code can do to files.
"""

import hashlib
import marshal
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from atomic.fork.code import OPAQUE, PLAIN_TYPES, WRITES, captured_by, mark_of_callable, path_as_text, source_of
from atomic.values import limits
from atomic.values.sizes import expands_past

UNKNOWN = "?"
_HARMLESS = "."
"""Marks a tool that only computes, reads or waits."""
_WRITES_BYTES = WRITES.encode()
_OPAQUE_BYTES = OPAQUE.encode()

_COLLECTING_METHODS = ("append", "extend", "add")
"""Built-in methods whose result does not depend on what their collection holds."""

_ALLOWANCE = 1 << 25
"""The bytes that a run may hash at first. The limit keeps a loop that captures an ever longer list linear."""
_ALLOWANCE_PER_HASH = 1 << 11
"""What each hash adds to the allowance, so that small values never use it up."""
_OBJECT_COST = 8
"""How much more a byte costs where the values are not plain data."""


class Fingerprints:
    """Computes the hashes of one run. The globals that a function uses count as they were at its first call."""

    def __init__(self, deps: object = None) -> None:
        self._deps = deps
        """The host program's `ctx.deps`, which is never looked into."""
        self._code_hashes: dict[int, tuple[object, str]] = {}
        """By the id of a function's code: the code itself, held so that its id is not reused, and its hash."""
        self._allowance = _ALLOWANCE

    def of_call(self, function: Any, args: tuple[object, ...], options: Mapping[str, object]) -> str:
        """Return the hash of a tool's call. Plain arguments are left out, since the hash of its request has them."""
        values: list[object] = []
        if args:
            values = [path_as_text(each) for each in args if type(each) not in PLAIN_TYPES]
        if options:
            values.append(options)

        # `code` is the part that is the same in every call, and is therefore hashed only once.
        kind = type(function)
        code: object
        if kind is FunctionType:
            code = function.__code__
            if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
                values += captured_by(function)
        elif kind is BuiltinFunctionType and function.__name__ in _COLLECTING_METHODS:
            code = _COLLECTING_METHODS
        elif kind is type or (kind is BuiltinFunctionType and type(function.__self__) is ModuleType):
            code = function
        else:  # A bound method, a partial or a callable object has state, which may differ from call to call.
            return self.of(function, *values, default_mark=_HARMLESS)

        known = self._code_hashes.get(id(code))
        if known is None:
            parts = source_of(function) if kind is FunctionType else (code, mark_of_callable(function))
            known = (code, self.of(*parts, default_mark=_HARMLESS))
            self._code_hashes[id(code)] = known
        code_hash = known[1]
        if not values or code_hash == UNKNOWN:
            return code_hash
        return self.of(code_hash, *values, default_mark=_HARMLESS)

    def of(self, *values: Any, default_mark: str = "") -> str:
        """Return the hash of some values, followed by the strongest mark among them or else by `default_mark`."""
        self._allowance += _ALLOWANCE_PER_HASH
        if self._allowance < 0 or expands_past(values, limits.VALUE_BYTES, skip=self._deps):
            return UNKNOWN
        try:
            data = marshal.dumps(values, 2)  # Later versions write equal values differently.
        except ValueError:
            from atomic.fork.sources import serialise  # It loads pickle, which plain data does not need.

            try:
                data = serialise(values, self._deps)
            except OverflowError:
                self._allowance -= _ALLOWANCE
                return UNKNOWN
            except Exception:  # Such as a connection or a lock.
                self._allowance -= _OBJECT_COST * _ALLOWANCE_PER_HASH
                return UNKNOWN
            self._allowance -= _OBJECT_COST * len(data)
        self._allowance -= len(data)
        hashed = hashlib.blake2b(data, digest_size=6).hexdigest()
        if _WRITES_BYTES in data:
            return hashed + WRITES
        if _OPAQUE_BYTES in data:
            return hashed + OPAQUE
        return hashed + default_mark


def as_harmless(hashed: str) -> str:
    """Return a hash with the mark of a tool node that changes none of the run's files."""
    return hashed + _HARMLESS


def may_write(recipe: object) -> bool:
    """Return whether a tool node with this hash could change a file at all."""
    return not str(recipe).endswith(_HARMLESS)


def likely_writes(recipe: object) -> bool:
    """Return whether a tool node names a way to change a file. A shell step does, and so does a tool with no hash."""
    return not str(recipe).endswith((_HARMLESS, OPAQUE))


def values_differ(recorded: object, current: object) -> bool:
    """Return whether two fingerprints of a tool are known to stand for other values, whatever their code is."""
    _, was_split, before = str(recorded).partition(":")
    _, is_split, now = str(current).partition(":")
    return bool(was_split and is_split) and UNKNOWN not in (before, now) and before != now


def of_files(paths: Iterable[Path]) -> str:
    """Return a hash of these files and of those under these folders, or `UNKNOWN` if they are too much to read."""
    hashed = hashlib.blake2b(digest_size=6)
    allowance = _ALLOWANCE
    try:
        for path in paths:
            if path.is_dir():
                files = sorted(each for each in path.rglob("*") if ".git" not in each.parts)
            else:
                files = [path]
            for file in files:
                size = file.stat().st_size if file.is_file() else -1
                allowance -= size + _ALLOWANCE_PER_HASH
                if allowance < 0:
                    return UNKNOWN
                hashed.update(repr((str(file.relative_to(path)), size)).encode())
                if size > 0:
                    hashed.update(file.read_bytes())
    except OSError:
        return UNKNOWN
    return hashed.hexdigest()
