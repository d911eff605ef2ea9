"""Short hashes of what shapes a step's result: a function's code, and the values that it captures.

A fingerprint is `CODE:VALUES`, and only it is stored. A part that cannot be computed is `UNKNOWN`, and a fork then runs
the step again.
"""

import hashlib
import marshal
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PosixPath
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from atomic.fork.code import PLAIN_TYPES, captured_by, source_of
from atomic.journal.folders import Folders
from atomic.journal.step_data import Recipe
from atomic.values import limits
from atomic.values.sizes import expands_past

if TYPE_CHECKING:
    from atomic.fork.sources import StablePickler

UNKNOWN = "?"

COLLECTING_METHODS = ("append", "extend", "add")
"""Built-in methods whose result does not depend on what their collection holds."""

_ALLOWANCE = 1 << 25
"""The bytes that a run may hash at first. The limit keeps a loop that captures an ever longer list linear."""
_ALLOWANCE_PER_HASH = 1 << 11
"""What each hash adds to the allowance, so that small values never use it up."""
_OBJECT_COST = 8
"""How much more a byte costs where the values are not plain data."""


class Hasher:
    """Hashes the values of one run, within an allowance of bytes. The object `deps` is never looked into."""

    def __init__(self, deps: object) -> None:
        self.deps = deps
        self._allowance = _ALLOWANCE

    def bytes_of(
        self, values: tuple[Any, ...], make_pickler: Callable[[], "StablePickler"], unusual: Iterable[str] = ()
    ) -> bytes | None:
        """Return the bytes that stand for some values, or `None` if there are none or they would cost too much.

        Plain data needs no pickler, unless it holds one of the `unusual` texts.
        """
        self._allowance += _ALLOWANCE_PER_HASH
        if self._allowance < 0 or expands_past(values, limits.VALUE_BYTES, skip=self.deps):
            return None
        try:
            data = marshal.dumps(values, 2)  # Later versions write equal values differently.
        except ValueError:
            return self._pickled(values, make_pickler())
        if b"/" in data and any(text.encode(errors="surrogatepass") in data for text in unusual):
            return self._pickled(values, make_pickler())
        self._allowance -= len(data)
        return data

    def _pickled(self, values: tuple[Any, ...], pickler: "StablePickler") -> bytes | None:
        try:
            data = pickler.bytes_of(values)
        except OverflowError:
            self._allowance -= _ALLOWANCE
            return None
        except Exception:  # Such as a connection or a lock.
            self._allowance -= _OBJECT_COST * _ALLOWANCE_PER_HASH
            return None
        self._allowance -= (_OBJECT_COST + 1) * len(data)
        return data


def short_hash(data: bytes | None) -> str:
    """Return the hash of some bytes, or `UNKNOWN` if there are none."""
    return UNKNOWN if data is None else hashlib.blake2b(data, digest_size=6).hexdigest()


class Fingerprints:
    """Computes the fingerprints of one run. The globals that a function uses count as they were at its first call.

    `folders` tells where the run's folders are. Their paths do not count, since a fork or another host has its own.
    """

    def __init__(self, deps: object = None, folders: Callable[[], Folders] = lambda: Folders({})) -> None:
        self._hasher = Hasher(deps)
        self._folders = folders
        self._code_hashes: dict[int, tuple[object, str]] = {}
        """By the id of a piece of code: the code itself, held so that its id is not reused, and its hash."""

    def of_call(self, function: Any, args: tuple[object, ...], options: Mapping[str, object]) -> str:
        """Return the fingerprint of a tool's call. Plain arguments are left out, since its request has them."""
        values: list[object] = []
        if args:
            values = [each for each in args if type(each) not in PLAIN_TYPES]
        kind = type(function)
        if kind is FunctionType:
            code = [self._hash_of_code(function)]
            if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
                values += captured_by(function)
        elif kind is BuiltinFunctionType and function.__name__ in COLLECTING_METHODS:
            code = []
        elif kind is type or (kind is BuiltinFunctionType and type(function.__self__) is ModuleType):
            code = [self._hash_of_code(function)]
        else:  # A bound method, a partial or a callable object has state, which may differ from call to call.
            code = []
            values.append(function)
        return self._fingerprint(code, values, options)

    def of_settings(self, settings: object, options: Mapping[str, object]) -> str:
        """Return the fingerprint of a tool node whose function is Atomic's own, and does what `settings` say."""
        return self._fingerprint([], [settings], options)

    def of(self, *values: Any) -> str:
        """Return the fingerprint of some values, and of any code among them."""
        return self._fingerprint([], values, {})

    def same(self, recorded: object, current: str) -> bool:
        """Return whether a fingerprint that this object computed is known to stand for the same as a recorded one."""
        return recorded == current and UNKNOWN not in current

    def _fingerprint(self, code: list[str], values: Sequence[object], options: Mapping[str, object]) -> str:
        """Return the hash of some code, with any among the values and with the options, and the hash of the values."""
        values_hash = ""
        if values:
            values_hash, met = self._hash_of_values(values)
            code += map(self._hash_of_code, met)
        if options:  # Retries and time limits are no input of the function, so they count with its code.
            code.append(self._hash_of_values([options])[0])
        if UNKNOWN in code:
            return f"{UNKNOWN}:{values_hash}"
        code_hash = short_hash("".join(code).encode()) if len(code) > 1 else "".join(code)
        return f"{code_hash}:{values_hash}"

    def _hash_of_values(self, values: Sequence[object]) -> tuple[str, list[Any]]:
        """Return the hash of some values, and the functions, classes and modules that are among them."""
        folders = self._folders()
        met: list[Any] = []

        def make_pickler() -> "StablePickler":
            from atomic.fork.sources import ValuePickler  # It loads pickle, which plain data does not need.

            return ValuePickler(self._hasher.deps, folders.with_placeholders, met)

        simplified = tuple([_as_plain_data(each, folders) for each in values])
        return short_hash(self._hasher.bytes_of(simplified, make_pickler, folders.paths.values())), met

    def _hash_of_code(self, piece: Any) -> str:
        """Return the hash of what a function, a class or a module does. It is computed once for each."""
        code = piece.__code__ if type(piece) is FunctionType else piece
        if id(code) not in self._code_hashes:
            folders = self._folders()

            def make_pickler() -> "StablePickler":
                from atomic.fork.sources import CodePickler

                return CodePickler(self._hasher.deps, folders.with_placeholders, [])

            data = self._hasher.bytes_of(_definition_of(piece), make_pickler, folders.paths.values())
            self._code_hashes[id(code)] = code, short_hash(data)
        return self._code_hashes[id(code)][1]


def _definition_of(piece: Any) -> tuple[object, ...]:
    """Return what stands for a piece of code. For most functions that is plain data, which needs no pickler."""
    if type(piece) is FunctionType:
        return source_of(piece)
    if type(piece) is BuiltinFunctionType:
        return piece.__module__, piece.__name__
    return (piece,)


def _as_plain_data(value: object, folders: Folders) -> object:
    """Return a path or a text without the paths of the run's folders. Both are common, and then need no pickler."""
    if type(value) is str:
        return folders.with_placeholders(value)
    if type(value) is PosixPath:
        return "path", folders.with_placeholders(str(value))
    return value


def is_of_release(recipe: Recipe | None) -> bool:
    """Return whether a step has a recipe that version 0.1.0 computed, which was a single hash."""
    return recipe is not None and ":" not in (recipe if isinstance(recipe, str) else recipe.options)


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
