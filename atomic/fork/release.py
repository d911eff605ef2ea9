"""What a fork needs for a run of version 0.1.0: the fingerprints that it stored, and what it did not record.

That version hashed a tool's code and values together, with marks that guessed whether the code writes files. The marks
are among the hashed bytes, so they must still be computed. Only a fork of such a run loads this module.
"""

import re
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path, PosixPath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from atomic.fork import code as reading
from atomic.fork.fingerprints import COLLECTING_METHODS, UNKNOWN, Fingerprints, Hasher, is_of_release, short_hash
from atomic.fork.paths import openers_of
from atomic.fork.sources import StablePickler, parts_of_class
from atomic.journal.folders import Folders
from atomic.journal.state import RunState
from atomic.journal.step_data import PromptRecipe

_WRITES = "+files"
_OPAQUE = "+calls"
_HARMLESS = "."
_WRITING_NAMES = re.compile(
    r"\b(open(_file)?|write_\w+|touch|mkdir|makedirs|rename|remove|unlink|rmdir|rmtree|chmod|\w+link_to|shutil|sqlite3"
    r"|copy(2|file|tree)|extractall|save\w*|to_(csv|excel|parquet)|\w*subprocess\w*|Popen|system|\w+_process)\b"
)
_OPAQUE_NAMES = frozenset({"deps", "replace", "write", "getattr", "eval", "exec", "__import__"})
_KNOWN_LIBRARIES = (
    " abc asyncio atomic attr attrs base64 bisect builtins collections contextlib copy copyreg csv dataclasses datetime"
    " decimal difflib enum fnmatch fractions functools glob hashlib heapq inspect itertools json logging math msgspec"
    " operator pathlib pydantic random re reprlib statistics string sys textwrap threading time tomllib trio typing"
    " uuid zoneinfo "
)


def unrecorded_reads(state: RunState) -> dict[int, str]:
    """Return the prompts and the commands of that version, with why each may be stale.

    It marked a shell step as it did a tool that writes, so those are among them.
    """
    return {
        node.index: "version 0.1.0 did not record the files that it found"
        for node in state.nodes
        if is_of_release(recipe := node.start.recipe) and (isinstance(recipe, PromptRecipe) or _WRITES in str(recipe))
    }


def unrecorded_writes(state: RunState) -> dict[int, str]:
    """Return the tool nodes of that version that may have written in a worktree, with why each must run again."""
    first = min((node.index for node in openers_of(state).values()), default=len(state.nodes))
    return {
        node.index: "version 0.1.0 did not record what it did in a worktree"
        for node in state.nodes[first + 1 :]
        if isinstance(recipe := node.start.recipe, str) and is_of_release(recipe) and not recipe.endswith(_HARMLESS)
    }


class ReleaseFingerprints(Fingerprints):
    """Computes today's fingerprints, and also recognises those that version 0.1.0 gave the same code and values."""

    def __init__(self, deps: object, folders: Callable[[], Folders]) -> None:
        super().__init__(deps, folders)
        self._release_hasher = Hasher(deps)
        self._release_code_hashes: dict[int, tuple[object, str]] = {}
        self._release_forms: dict[str, str] = {}
        """For each fingerprint that it has computed, the one of version 0.1.0."""

    def of_call(self, function: Any, args: tuple[object, ...], options: Mapping[str, object]) -> str:
        """Return the fingerprint of a tool's call."""
        return self._paired(super().of_call(function, args, options), self._hash_of_call(function, args, options))

    def of_settings(self, settings: object, options: Mapping[str, object]) -> str:
        """Return the fingerprint of a tool node of Atomic's own. Version 0.1.0 marked a shell step's settings."""
        marked = (_WRITES, *settings) if isinstance(settings, tuple) else settings
        return self._paired(super().of_settings(settings, options), self._hash(marked, options))

    def of(self, *values: Any) -> str:
        """Return the fingerprint of some values."""
        return self._paired(super().of(*values), self._hash(*values))

    def same(self, recorded: object, current: str) -> bool:
        """Return whether a fingerprint that this object computed stands for the same as one of either version."""
        release_form = self._release_forms.get(current, UNKNOWN)
        return super().same(recorded, current) or super().same(recorded, release_form)

    def _paired(self, current: str, release_form: str) -> str:
        if UNKNOWN not in current:
            self._release_forms[current] = release_form
        return current

    def _hash_of_call(self, function: Any, args: tuple[object, ...], options: Mapping[str, object]) -> str:
        values = [_path_as_text(each) for each in args if type(each) not in reading.PLAIN_TYPES]
        if options:
            values.append(options)
        kind = type(function)
        code = function
        if kind is FunctionType:
            code = function.__code__
            if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
                values += _captured_by(function)
        elif kind is BuiltinFunctionType and function.__name__ in COLLECTING_METHODS:
            code = COLLECTING_METHODS
        elif kind is not type and not (kind is BuiltinFunctionType and type(function.__self__) is ModuleType):
            return self._hash(function, *values, default_mark=_HARMLESS)
        if id(code) not in self._release_code_hashes:
            parts = _source_of(function) if kind is FunctionType else (code, _mark_of_callable(function))
            self._release_code_hashes[id(code)] = code, self._hash(*parts, default_mark=_HARMLESS)
        code_hash = self._release_code_hashes[id(code)][1]
        if not values or code_hash == UNKNOWN:
            return code_hash
        return self._hash(code_hash, *values, default_mark=_HARMLESS)

    def _hash(self, *values: Any, default_mark: str = "") -> str:
        hasher = self._release_hasher
        data = hasher.bytes_of(values, lambda: _MarkingPickler(hasher.deps))
        if data is None:
            return UNKNOWN
        return short_hash(data) + next((mark for mark in (_WRITES, _OPAQUE) if mark.encode() in data), default_mark)


class _MarkingPickler(StablePickler):
    def parts_of(self, value: Any) -> Any:
        return (_OPAQUE,) if value is self._deps else super().parts_of(value)

    def parts_of_code(self, code: Any) -> tuple[object, ...]:
        if type(code) is FunctionType:
            return _source_of(code), _captured_by(code)
        if isinstance(code, type):
            return *parts_of_class(code), [_mark_of_callable(base) for base in code.__mro__]
        if type(code) is BuiltinFunctionType:
            return code.__name__, _mark_of_callable(code)
        file = getattr(code, "__file__", None)
        if reading.is_users_file(file):
            return _source_of_file(Path(str(file)), [], set())
        return code.__name__, _mark_of((), code.__name__)


def _mark_of(names: Collection[str], library: str | None = None) -> str | None:
    if _WRITING_NAMES.search(" ".join(names)):
        return _WRITES
    if library:
        package = library.partition(".")[0].lstrip("_")
        return None if f" {package} " in _KNOWN_LIBRARIES else _OPAQUE
    return None if _OPAQUE_NAMES.isdisjoint(names) else _OPAQUE


def _mark_of_callable(function: Any) -> str | None:
    module = function.__module__
    return _mark_of([function.__name__], None if reading.is_users_module(sys.modules.get(module)) else module)


def _captured_by(function: FunctionType) -> list[object]:
    return [_path_as_text(each) for each in reading.captured_by(function)]


def _path_as_text(value: object) -> object:
    return ("path", str(value)) if type(value) is PosixPath else value


def _source_of(function: FunctionType) -> tuple[object, ...]:
    code, scope = function.__code__, function.__globals__
    names = reading.names_in(code)
    if not reading.is_users_file(code.co_filename):
        return reading.bytecode_of(code), _mark_of(names, scope.get("__name__"))
    used = reading.globals_used(function, lambda library: (library, _mark_of((), library)))
    if reading.has_imports(code):
        used.append(_imports_of(code, reading.users_import_roots(), set()))
    return reading.bytecode_of(code), used, _mark_of(names)


def _source_of_file(file: Path, roots: list[Path], seen: set[Path]) -> tuple[object, ...]:
    seen.add(file)
    code = reading.compiled(file)
    if code is None:
        return (_OPAQUE,)
    return reading.bytecode_of(code), _mark_of(reading.names_in(code)), _imports_of(code, roots, seen)


def _imports_of(code: CodeType, roots: list[Path], seen: set[Path]) -> list[object]:
    roots = reading.roots_around(code, roots)
    found: list[object] = []
    for name, files in reading.imported_files(code, roots):
        if not files:
            found.append(_mark_of((), name))
        found += [_source_of_file(file, roots, seen) for file in files if file not in seen]
    return found
