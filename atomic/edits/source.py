"""Finds a workflow's own source: its file, and what that imports from the places that hold workflows.

Every other module is a library, which a run always uses as it is now. That includes the project's own modules, since
they are what its agents work on.
"""

import ast
import functools
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from atomic.authoring.definition import Workflow
from atomic.authoring.discovery.loading import folder_of
from atomic.journal.code_events import Code, SourceFile
from atomic.journal.contents import content_id
from atomic.journal.deltas import pack
from atomic.journal.store import PackedContent

PLAN_PROMPTS = "atomic.authoring.plans.prompts"
"""The module that words what a plan's agents are told. It belongs to every plan's source."""

_ATOMIC = Path(__file__).parents[1]
_BUILT_INS = _ATOMIC / "builtin"
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
"""The fields in which a statement holds others."""


class Source:
    """One version of a workflow's own source. `contents` has the bytes of each file, by their id."""

    def __init__(self, code: Code, contents: dict[str, bytes]) -> None:
        self.code = code
        self.contents = contents
        self.hash = code.hash

    @functools.cached_property
    def packed(self) -> tuple[PackedContent, ...]:
        """What the journal keeps of it, which is nothing if the workflow could not be loaded from that."""
        if not self.code.stored:
            return ()
        return tuple(PackedContent(content, None, pack(data)) for content, data in self.contents.items())


class _Module(NamedTuple):
    name: str
    file: Path
    text: bytes


class _Import(NamedTuple):
    name: str
    """With a leading dot for each level, if it is relative."""
    is_lazy: bool
    """Whether it stands in a function, so that the module may not be loaded yet."""


def is_plan(file: Path | str | None) -> bool:
    """Return whether a workflow's file is a TOML plan."""
    return str(file).lower().endswith(".toml")


def read_source(workflow: Workflow[Any], project: Path, places: Sequence[Path]) -> Source | None:
    """Return a workflow's own source, as it was when it was loaded, or `None` if it has no file.

    `places` are the folders that hold workflows and their helpers.
    """
    if workflow.source is None or workflow.text is None:
        return None
    if is_plan(workflow.source):
        prompts = _ATOMIC / "authoring/plans/prompts.py"
        modules = [_Module("", workflow.source, workflow.text), _Module(PLAN_PROMPTS, prompts, prompts.read_bytes())]
        can_load = True
    else:
        own = _Module(workflow.home.get("__name__", ""), workflow.source, workflow.text)
        modules = _Search(workflow, places).modules_from(own)
        can_load = _can_load_again(workflow, own)
    files = tuple(SourceFile(each.name, _path_in(project, each.file), content_id(each.text)) for each in modules)
    contents = {file.content: module.text for file, module in zip(files, modules, strict=True)}
    return Source(Code(files, stored=can_load), contents)


def _path_in(project: Path, file: Path) -> str:
    return str(file.relative_to(project) if file.is_relative_to(project) else file)


def _can_load_again(workflow: Workflow[Any], own: _Module) -> bool:
    """Return whether running a workflow's file would give the workflow, and would not run a whole program."""
    if not any(value is workflow for value in workflow.home.values()):
        return False
    if own.name != "__main__":
        return True
    tests = (statement.test for statement in _statements_of(own.text) if isinstance(statement, ast.If))
    return any(isinstance(node, ast.Name) and node.id == "__name__" for test in tests for node in ast.walk(test))


class _Search:
    """Follows the `import` statements of one workflow's source. It runs none of them."""

    def __init__(self, workflow: Workflow[Any], places: Sequence[Path]) -> None:
        self._places = [*places, _BUILT_INS]
        self._folder = folder_of(workflow.home)

    def modules_from(self, first: _Module) -> list[_Module]:
        """Return a workflow's own module, and then those that belong to its source."""
        if self._folder:
            self._folder.activate()
        found = [first]
        seen = {first.name}
        for module in found:
            if any(folder.name in ("site-packages", "dist-packages") for folder in module.file.parents[1:]):
                self._places.append(module.file.parent)  # It is an installed package of workflows.
            for name, is_lazy in _modules_imported_by(module):
                if name not in seen and (imported := self._own_module(name, is_lazy)):
                    seen.add(name)
                    found.append(imported)
        return found

    def _own_module(self, name: str, is_lazy: bool) -> _Module | None:
        """Return the module of this name if it lies in a place for workflows, or defines a workflow to nest."""
        if name.startswith("atomic.") and not name.startswith("atomic.builtin"):
            return None
        if not is_lazy and (nested := _workflow_defined_in(name)) and nested.source and nested.text is not None:
            return _Module(name, nested.source, nested.text)
        file = _file_of(name)
        if file is None or not any(file.is_relative_to(place) for place in self._places):
            return None
        try:
            return _Module(name, file, self._folder.read(file) if self._folder else file.read_bytes())
        except OSError:  # The import fails too, and says why.
            return None


def _workflow_defined_in(name: str) -> Workflow[Any] | None:
    """Return a workflow that a loaded module defines, if it defines one."""
    names = getattr(sys.modules.get(name), "__dict__", {})
    return next((value for value in names.values() if type(value) is Workflow and value.home is names), None)


def _file_of(name: str) -> Path | None:
    """Return the Python file that importing this name would run, without running the packages above it."""
    top, *inner = name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if not inner:
        return Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None
    for folder in spec.submodule_search_locations or ():
        base = Path(folder, *inner)
        for file in (base / "__init__.py", base.with_suffix(".py")):
            if file.is_file():
                return file
    return None


def _modules_imported_by(module: _Module) -> Iterator[tuple[str, bool]]:
    """Yield what a module may import, with the packages above each, but nothing of the standard library."""
    package = module.name if module.file.name == "__init__.py" else module.name.rpartition(".")[0]
    for written, is_lazy in (_Import(package, is_lazy=False), *_imports_in(module.text)):
        try:
            parts = importlib.util.resolve_name(written, package).split(".")
        except ImportError:  # A relative import that leads out of its package.
            continue
        if parts[0] and parts[0] not in sys.stdlib_module_names:
            for depth in range(1, len(parts) + 1):
                yield ".".join(parts[:depth]), is_lazy


@functools.lru_cache(16)
def _statements_of(text: bytes) -> list[ast.stmt]:
    try:
        return ast.parse(text).body
    except (SyntaxError, ValueError):  # Importing it fails too, and says why.
        return []


@functools.lru_cache(256)
def _imports_in(text: bytes) -> list[_Import]:
    return list(_imports_among(_statements_of(text), is_lazy=False))


def _imports_among(statements: Sequence[ast.AST], *, is_lazy: bool) -> Iterator[_Import]:
    """Yield the names that these statements import. `from a import b` gives `a.b` too, since `b` may be a module."""
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (_Import(alias.name, is_lazy) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            dots = "." * statement.level
            prefix = f"{dots}{statement.module}." if statement.module else dots
            yield from (_Import(prefix + alias.name, is_lazy) for alias in statement.names)
        else:
            in_function = is_lazy or isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef)
            for field in _BLOCKS:
                yield from _imports_among(getattr(statement, field, ()), is_lazy=in_function)


def differs_in_meaning(path: str, old: bytes, new: bytes) -> bool:
    """Return whether two versions of a file differ in more than their comments, layout and line endings."""
    try:
        if not is_plan(path):
            return ast.dump(ast.parse(old)) != ast.dump(ast.parse(new))
        from atomic.authoring.plans.reading import decoded, parse  # Only a plan loads it.

        return parse(decoded(old, path)) != parse(decoded(new, path))
    except (SyntaxError, ValueError):
        return True
