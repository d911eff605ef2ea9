"""Reads a function's bytecode, to find what it does and what it uses.

What these functions return is hashed, and the hashes are stored. A change to any of it, even to the order of its
parts, makes forks of existing runs repeat their tool nodes.
"""

import dis
import functools
import itertools
import marshal
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

PLAIN_TYPES = frozenset({str, int, float, bool, bytes, type(None)})

_IMPORT_OPCODE = dis.opmap["IMPORT_NAME"]
_ATOMIC_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARY_FOLDERS = (os.path.dirname(os.__file__) + os.sep, _ATOMIC_FOLDER, "<frozen")


# Whose code it is.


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


# What a function does and uses.


def source_of(function: FunctionType) -> tuple[object, ...]:
    """Return a function's code and, if it is the user's own, the globals and the modules that it uses.

    Atomic's own functions count by their names, so that an upgrade of Atomic makes no step run again.
    """
    code = function.__code__
    if code.co_filename.startswith(_ATOMIC_FOLDER):
        return (code.co_name,)
    if not is_users_file(code.co_filename):
        return (bytecode_of(code),)
    # What it imports as it runs may not be loaded yet, so the user's modules count by their whole files.
    imported = _imports_of(code, users_import_roots(), set()) if has_imports(code) else []
    return bytecode_of(code), globals_used(function), imported


def bytecode_of(code: CodeType) -> bytes:
    """Return code without its positions, so that an edit of a comment, or elsewhere in the file, changes nothing."""
    return marshal.dumps(_instructions(code), 2)


def _instructions(code: CodeType) -> tuple[Any, ...]:
    constants = [_marshallable(each) for each in code.co_consts]
    return code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames, constants


def _marshallable(constant: object) -> object:
    """Return a constant as version 2 of `marshal` can write it. Since Python 3.14, `[1:]` compiles to a constant."""
    if type(constant) is CodeType:
        return _instructions(constant)
    if type(constant) is slice:
        return [constant.start, constant.stop, constant.step]  # No other constant is a list.
    if type(constant) is tuple:
        return tuple(map(_marshallable, constant))
    return constant


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    """Yield this code, and that of every function that is defined inside it."""
    yield code
    for each in code.co_consts:
        if type(each) is CodeType:
            yield from _with_nested(each)


def names_in(code: CodeType) -> list[str]:
    """Return the globals and attributes that the code names, sorted."""
    return sorted({name for each in _with_nested(code) for name in each.co_names})


def globals_used(function: FunctionType, of_library: Callable[[str], object] = str) -> list[object]:
    """Return the globals that a function names. A user's module counts by its named members, and a library by name."""
    return _named_in(function.__globals__, names_in(function.__code__), of_library, ())


def _named_in(
    scope: dict[str, Any], names: list[str], of_library: Callable[[str], object], enclosing: tuple[ModuleType, ...]
) -> list[object]:
    used: list[object] = []
    for value in (scope[name] for name in names if name in scope):
        if not isinstance(value, ModuleType):
            used.append(value)
        elif not is_users_module(value):
            used.append(of_library(value.__name__))
        elif value in enclosing:
            used.append([])
        else:
            used.append(_named_in(vars(value), names, of_library, (*enclosing, value)))
    return used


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
        if type(value) not in PLAIN_TYPES and is_context(value) and not _may_read_inputs(function.__code__, position):
            value = None
        values.append(value)
    return values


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


def has_imports(code: CodeType) -> bool:
    """Return whether the code imports a module as it runs."""
    return any(_IMPORT_OPCODE in each.co_code[::2] for each in _with_nested(code))


def users_import_roots() -> list[Path]:
    """Return the folders of `sys.path` that hold the user's own modules."""
    return [Path(entry) for entry in sys.path if is_users_file(os.path.join(entry, ""))]


def compiled(file: Path) -> CodeType | None:
    """Return a file's code, or `None` if it cannot be compiled. The tool then fails on it too, and says why."""
    try:
        return compile(file.read_bytes(), str(file), "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):
        return None


def source_of_file(file: Path, roots: list[Path], seen: set[Path]) -> tuple[object, ...]:
    """Return a file's code, and what it imports from `roots`. The file is added to `seen`."""
    seen.add(file)
    code = compiled(file)
    return (bytecode_of(code), _imports_of(code, roots, seen)) if code else ()


def _imports_of(code: CodeType, roots: list[Path], seen: set[Path]) -> list[object]:
    """Return the source of each of the user's files that the code imports."""
    roots = roots_around(code, roots)
    files = (file for _, found in imported_files(code, roots) for file in found)
    return [source_of_file(file, roots, seen) for file in files if file not in seen]


def roots_around(code: CodeType, roots: list[Path]) -> list[Path]:
    """Return these roots for imports, with the code's own folder and those of the packages around it."""
    folder = Path(code.co_filename).parent
    roots = [folder, *roots]
    while folder != folder.parent and (folder / "__init__.py").is_file():
        folder = folder.parent
        roots.append(folder)
    return roots


def imported_files(code: CodeType, roots: list[Path]) -> Iterator[tuple[str, list[Path]]]:
    """Yield each module that the code imports, with its files under `roots`. A library has none."""
    for name in _imported_names(code):
        yield name, list(_files_of_module(name, roots))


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
