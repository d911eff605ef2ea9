"""Reads a function's bytecode, to find what it does, what it uses, and whether it can change files.

What these functions return is hashed, and the hashes are stored. A change to any of it, even to the order of its
parts, makes forks of existing runs repeat their tool nodes.
"""

import dis
import functools
import itertools
import marshal
import os
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path, PosixPath
from types import CodeType, FunctionType, ModuleType
from typing import Any

WRITES = "+files"
"""Marks code that names a way to write a file or start a process, and everything that holds such code."""
OPAQUE = "+calls"
"""Marks code that names no such way, but calls what cannot be looked into, such as a library."""

PLAIN_TYPES = frozenset({str, int, float, bool, bytes, type(None)})

_WRITING_NAMES = re.compile(
    r"\b(open(_file)?|write_\w+|touch|mkdir|makedirs|rename|remove|unlink|rmdir|rmtree|chmod|\w+link_to|shutil|sqlite3"
    r"|copy(2|file|tree)|extractall|save\w*|to_(csv|excel|parquet)|\w*subprocess\w*|Popen|system|\w+_process)\b"
)
"""Names by which code writes a file or starts a process."""
_OPAQUE_NAMES = frozenset({"deps", "replace", "write", "getattr", "eval", "exec", "__import__"})
_KNOWN_LIBRARIES = (
    " abc asyncio atomic attr attrs base64 bisect builtins collections contextlib copy copyreg csv dataclasses datetime"
    " decimal difflib enum fnmatch fractions functools glob hashlib heapq inspect itertools json logging math msgspec"
    " operator pathlib pydantic random re reprlib statistics string sys textwrap threading time tomllib trio typing"
    " uuid zoneinfo "
)
"""Libraries that change a project's files only under one of the names above. Each has a space on both sides."""
_IMPORT_OPCODE = dis.opmap["IMPORT_NAME"]
_LIBRARY_FOLDERS = (
    os.path.dirname(os.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen",
)


# Whose code it is, and what it can do to files.


def is_users_file(file: str | None) -> bool:
    """Return whether a file is the user's own, and not part of Python, Atomic or an installed package."""
    return file is not None and not file.startswith(_LIBRARY_FOLDERS) and "-packages" + os.sep not in file


def is_users_module(module: ModuleType | None) -> bool:
    """Return whether a module is the user's own. `None` means one that has left `sys.modules`, as only theirs do."""
    if module is None:
        return True
    file = getattr(module, "__file__", None)
    if not file:  # A package without an `__init__.py` has only its folder to go by.
        file = next(iter(getattr(module, "__path__", ())), None)
    return is_users_file(file)


def mark_of(names: Collection[str], library: str | None = None) -> str | None:
    """Return `WRITES`, `OPAQUE` or `None` for code that uses these names. `library` is its module, if it is in one."""
    if _WRITING_NAMES.search(" ".join(names)):
        return WRITES
    if library:
        package = library.partition(".")[0].lstrip("_")
        return None if f" {package} " in _KNOWN_LIBRARIES else OPAQUE
    return None if _OPAQUE_NAMES.isdisjoint(names) else OPAQUE


def mark_of_callable(function: Any) -> str | None:
    """Return the mark of a class or a built-in function. The user's own classes get theirs from their methods."""
    module = function.__module__
    library = None if is_users_module(sys.modules.get(module)) else module
    return mark_of([function.__name__], library)


# What a function does and uses.


def source_of(function: FunctionType) -> tuple[object, ...]:
    """Return a function's code and its mark and, if it is the user's own, the globals and modules that it uses."""
    code = function.__code__
    scope = function.__globals__
    bytecode = marshal.dumps(_instructions(code), 2)
    names = _names_in(code)
    if not is_users_file(code.co_filename):
        return bytecode, mark_of(names, scope.get("__name__"))
    used = [_as_used(scope[name], names) for name in names if name in scope]
    if any(_IMPORT_OPCODE in each.co_code[::2] for each in _with_nested(code)):
        # What it imports as it runs may not be loaded yet, so the user's modules count by their whole files.
        roots = [Path(entry) for entry in sys.path if is_users_file(os.path.join(entry, ""))]
        used.append(_imports_of(code, roots, set()))
    return bytecode, used, mark_of(names)


def _instructions(code: CodeType) -> tuple[Any, ...]:
    """Return code without its positions, so that an edit of a comment, or elsewhere in the file, changes nothing."""
    constants = [_instructions(each) if type(each) is CodeType else each for each in code.co_consts]
    return code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, constants


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    """Yield this code, and that of every function that is defined inside it."""
    yield code
    for each in code.co_consts:
        if type(each) is CodeType:
            yield from _with_nested(each)


def _names_in(code: CodeType) -> list[str]:
    """Return the globals and attributes that the code names, sorted."""
    return sorted({name for each in _with_nested(code) for name in each.co_names})


def _as_used(value: object, names: list[str], enclosing: tuple[ModuleType, ...] = ()) -> object:
    """Return the part of a global that counts: a library's name, or the named members of a user's module."""
    if not isinstance(value, ModuleType):
        return value
    if not is_users_module(value):
        return value.__name__, mark_of((), value.__name__)
    if value in enclosing:
        return []
    members = vars(value)
    return [_as_used(members[name], names, (*enclosing, value)) for name in names if name in members]


# What a function captures.


def captured_by(function: FunctionType) -> list[object]:
    """Return a function's defaults and the values in its closure.

    The workflow's context counts only by its inputs, so it is left out unless the function may read them.
    """
    values: list[object] = [function.__defaults__, function.__kwdefaults__]
    for position, cell in enumerate(function.__closure__ or ()):
        try:
            value = cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            value = None
        if type(value) in PLAIN_TYPES:
            values.append(value)
        elif is_context(value) and not _may_read_inputs(function.__code__, position):
            values.append(None)
        else:
            values.append(path_as_text(value))
    return values


def path_as_text(value: object) -> object:
    """Return a path as plain data, which is much quicker to hash, and any other value as it is."""
    return ("path", str(value)) if type(value) is PosixPath else value


def is_context(value: object) -> bool:
    """Return whether a value is a workflow's `ctx`."""
    return hasattr(type(value), "_fingerprinted_by_inputs")


@functools.lru_cache(1024)
def _may_read_inputs(code: CodeType, position: int) -> bool:
    """Return whether code uses the context at this position of its closure for more than some other attribute."""
    variable = code.co_freevars[position]
    for each in _with_nested(code):
        for instruction, following in itertools.pairwise(dis.get_instructions(each)):
            if instruction.opname.endswith("DEREF") and instruction.argval == variable:
                takes_attribute = following.opname in ("LOAD_ATTR", "LOAD_METHOD")
                if not takes_attribute or following.argval == "inputs":
                    return True
    return False


# What a function imports.


def source_of_file(file: Path, roots: list[Path], seen: set[Path]) -> tuple[object, ...]:
    """Return a file's code, its mark and what it imports from `roots`. The file is added to `seen`."""
    seen.add(file)
    try:
        code = compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):  # The tool fails on it too, and says why.
        return (OPAQUE,)
    return marshal.dumps(_instructions(code), 2), mark_of(_names_in(code)), _imports_of(code, roots, seen)


def _imports_of(code: CodeType, roots: list[Path], seen: set[Path]) -> list[object]:
    """Return the source of each of the user's files that the code imports, and the mark of each library."""
    folder = Path(code.co_filename).parent
    roots = [folder, *roots]
    while folder != folder.parent and (folder / "__init__.py").is_file():
        folder = folder.parent
        roots.append(folder)
    found: list[object] = []
    for name in _imported_names(code):
        files = list(_files_of_module(name, roots))
        if not files:
            found.append(mark_of((), name))
        for file in files:
            if file not in seen:
                found.append(source_of_file(file, roots, seen))
    return found


def _files_of_module(name: str, roots: list[Path]) -> Iterator[Path]:
    """Yield the files that importing this name could run, including those of the packages above it."""
    parts = name.lstrip(".").split(".")
    for root in roots:
        for depth in range(1, len(parts) + 1):
            path = root.joinpath(*parts[:depth])
            for file in (path / "__init__.py", Path(f"{path}.py")):
                if file.is_file():
                    yield file


def _imported_names(code: CodeType) -> Iterator[str]:
    """Yield the modules that the code imports. `from a import b` gives `a.b` too, since `b` may be a module."""
    module = ""
    for each in _with_nested(code):
        for instruction in dis.get_instructions(each):
            if instruction.opname == "IMPORT_NAME":
                module = instruction.argval
                yield module
            elif instruction.opname == "IMPORT_FROM":
                yield f"{module}.{instruction.argval}"
