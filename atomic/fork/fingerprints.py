"""Short hashes of what shapes a step's result: a function's code, and the values that it captures.

Only the hash is kept. It is `UNKNOWN` where it cannot be had, and a fork then runs the step again. The hash of a tool
ends in a mark of what its code can do to files.
"""

import dis
import functools
import hashlib
import itertools
import marshal
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PosixPath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from atomic.values import limits
from atomic.values.sizes import expands_past

UNKNOWN = "?"
WRITES = "+files"
"""Marks code that names a way to write a file or start a process, and all that holds such code."""
OPAQUE = "+calls"
"""Marks code that names none, but calls what cannot be looked into, such as a library."""
_HARMLESS = "."
"""Marks a tool that only computes, reads or waits."""

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})
_SINKS = ("append", "extend", "add")
"""Methods whose result does not depend on what their collection holds."""
_WRITERS = re.compile(
    r"\b(open(_file)?|write_\w+|touch|mkdir|makedirs|rename|remove|unlink|rmdir|rmtree|chmod|\w+link_to|shutil|sqlite3"
    r"|copy(2|file|tree)|extractall|save\w*|to_(csv|excel|parquet)|\w*subprocess\w*|Popen|system|\w+_process)\b"
)
"""Names by which code writes a file or starts a process."""
_OPAQUE_NAMES = frozenset({"deps", "replace", "write", "getattr", "eval", "exec", "__import__"})
_TRANSPARENT = (
    " abc asyncio atomic attr attrs base64 bisect builtins collections contextlib copy copyreg csv dataclasses datetime"
    " decimal difflib enum fnmatch fractions functools glob hashlib heapq inspect itertools json logging math msgspec"
    " operator pathlib pydantic random re reprlib statistics string sys textwrap threading time tomllib trio typing"
    " uuid zoneinfo "
)
"""Libraries that change a project's files only under one of the names above."""
_WRITES_MARK, _OPAQUE_MARK = WRITES.encode(), OPAQUE.encode()
_IMPORT = dis.opmap["IMPORT_NAME"]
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
            parts = source_of(function) if kind is FunctionType else (fixed, mark_of_callable(function))
            known = self._known[id(fixed)] = fixed, self.of(*parts, ending=_HARMLESS)
        return self.of(known[1], *values, ending=_HARMLESS) if values and known[1] != UNKNOWN else known[1]

    def of(self, *values: Any, ending: str = "") -> str:
        self._allowance += _PER_STEP
        if self._allowance < 0 or expands_past(values, limits.VALUE_BYTES, skip=self.deps):
            return UNKNOWN
        try:
            data = marshal.dumps(values, 2)  # Later versions write equal values differently.
        except ValueError:
            from atomic.fork.sources import serialise

            try:
                data = serialise(values, self.deps)
            except OverflowError:
                self._allowance -= _ALLOWANCE
                return UNKNOWN
            except Exception:  # Such as a connection or a lock.
                self._allowance -= _SLOWER * _PER_STEP
                return UNKNOWN
            self._allowance -= _SLOWER * len(data)
        self._allowance -= len(data)
        mark = WRITES if _WRITES_MARK in data else OPAQUE if _OPAQUE_MARK in data else ending
        return hashlib.blake2b(data, digest_size=6).hexdigest() + mark


def may_write(recipe: object) -> bool:
    """Whether a tool node with this hash could change a file at all."""
    return not str(recipe).endswith(_HARMLESS)


def likely_writes(recipe: object) -> bool:
    """Whether it names a way to do so. A shell step counts, and so does a tool that has no hash."""
    return not str(recipe).endswith((_HARMLESS, OPAQUE))


def _simply(value: object) -> object:
    """A path is common, and as text it stays on the quick way."""
    return ("path", str(value)) if type(value) is PosixPath else value


def mark_of(names: Collection[str], library: str | None = None) -> str | None:
    """The mark of code that uses these names, and is perhaps in the module `library`."""
    if _WRITERS.search(" ".join(names)):
        return WRITES
    if library:
        return None if f" {library.partition('.')[0].lstrip('_')} " in _TRANSPARENT else OPAQUE
    return None if _OPAQUE_NAMES.isdisjoint(names) else OPAQUE


def mark_of_callable(function: Any) -> str | None:
    """Of a class or a built-in function. The user's own classes are marked by their methods."""
    module = function.__module__
    return mark_of([function.__name__], None if is_users_module(sys.modules.get(module)) else module)


def is_users(file: str | None) -> bool:
    return file is not None and not file.startswith(_LIBRARIES) and "-packages" + os.sep not in file


def is_users_module(module: ModuleType | None) -> bool:
    """One that has left `sys.modules` is. A package without an `__init__.py` has only its folder to go by."""
    if module is None:
        return True
    return is_users(getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None))


def instructions(code: CodeType) -> tuple[Any, ...]:
    """Without positions, so that an edit elsewhere in the file, or of a comment, changes nothing."""
    constants = [instructions(each) if type(each) is CodeType else each for each in code.co_consts]
    return code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, constants


def source_of(function: FunctionType) -> tuple[object, ...]:
    """Its code and its mark. For the user's own, also the globals that it names and the modules that it imports."""
    code, scope = function.__code__, function.__globals__
    own, names = marshal.dumps(instructions(code), 2), names_in(code)
    if not is_users(code.co_filename):
        return own, mark_of(names, scope.get("__name__"))
    used = [_as_used(scope[name], names) for name in names if name in scope]
    if any(_IMPORT in each.co_code[::2] for each in with_inner(code)):
        from atomic.fork.sources import imported_by

        used.append(imported_by(code))
    return own, used, mark_of(names)


def _as_used(value: object, names: list[str], within: tuple[ModuleType, ...] = ()) -> object:
    """The user's module counts by those of its members that are named, and a library by its name."""
    if not isinstance(value, ModuleType):
        return value
    if not is_users_module(value):
        return value.__name__, mark_of((), value.__name__)
    members = {} if value in within else vars(value)
    return [_as_used(members[name], names, (*within, value)) for name in names if name in members]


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
    """Of the workflow's context, only the inputs count, and only for a function that may look at them."""
    values: list[object] = [function.__defaults__, function.__kwdefaults__]
    for place, cell in enumerate(function.__closure__ or ()):
        try:
            value = cell.cell_contents
        except ValueError:
            value = None
        unread = type(value) not in _PLAIN and is_context(value) and not _may_read_inputs(function.__code__, place)
        values.append(None if unread else _simply(value))
    return values


def is_context(value: object) -> bool:
    return hasattr(type(value), "_fingerprinted_by_inputs")


@functools.lru_cache(1024)
def _may_read_inputs(code: CodeType, place: int) -> bool:
    """Whether it does more with the context at this place in its closure than take some other attribute."""
    return any(
        (step.opname.endswith("DEREF") and step.argval == code.co_freevars[place])
        and (following.opname not in ("LOAD_ATTR", "LOAD_METHOD") or following.argval == "inputs")
        for each in with_inner(code)
        for step, following in itertools.pairwise(dis.get_instructions(each))
    )


def with_inner(code: CodeType) -> Iterator[CodeType]:
    """It, and the functions inside it."""
    yield code
    for each in code.co_consts:
        if type(each) is CodeType:
            yield from with_inner(each)


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that it names."""
    return sorted({name for each in with_inner(code) for name in each.co_names})
