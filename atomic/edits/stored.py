"""Imports a workflow from its stored source, beside today's version and any number of others."""

import builtins
import contextlib
import importlib.util
import linecache
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from atomic.journal.classes import VERSION_MARK
from atomic.journal.code_events import Code


class StoredModules:
    """The modules of one stored version. They import each other, and get today's libraries for the rest.

    A module keeps its `__file__`. Its `__name__` ends in the version's hash, so that it has a place of its own in
    `sys.modules`, where dataclasses and type hints look for it.

    Args:
        code: The version.
        contents: The bytes of its files, by their ids.
        project: Where the paths of its files start.
        import_library: Stands in for `__import__` where a name is not stored.
    """

    def __init__(
        self, code: Code, contents: Mapping[str, bytes], project: Path, import_library: Callable[..., ModuleType]
    ) -> None:
        self._files = {file.module: file for file in code.files if file.module}
        self._contents = contents
        self._project = project
        self._import_library = import_library
        self._suffix = VERSION_MARK + code.hash[:8]
        self._packages = {name.rsplit(".", depth)[0] for name in self._files for depth in range(1, name.count(".") + 1)}
        """The names above the stored ones."""
        self._modules: dict[str, ModuleType] = {}

    def load(self, name: str) -> ModuleType:
        """Return the module that stored code gets under this name, and run it first if need be."""
        if name in self._modules:
            return self._modules[name]
        parent_name, _, last = name.rpartition(".")
        parent = self.load(parent_name) if parent_name else None
        if name in self._modules:  # Its package has imported it.
            return self._modules[name]
        if name in self._files:
            module = self._run(name)
        elif name in self._packages:
            module = self._modules[name] = self._package_around(name)
        else:
            module = self._library(name)
        if parent_name in self._modules:
            setattr(parent, last, module)
        return module

    def _library(self, name: str) -> ModuleType:
        return self._import_library(name, None, None, ("__name__",), 0)

    def _run(self, name: str) -> ModuleType:
        file = self._files[name]
        path = self._project / file.path
        text = self._contents[file.content]
        module = ModuleType(name + self._suffix)
        module.__file__ = str(path)
        module.__package__ = name.rpartition(".")[0]
        if path.name == "__init__.py":
            module.__package__ = name
            module.__path__ = [str(path.parent)]
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        # A traceback must show the stored lines, so the code has a file name under which only these are cached.
        shown = f"{path}{self._suffix}"
        linecache.cache[shown] = (len(text), None, importlib.util.decode_source(text).splitlines(keepends=True), shown)
        self._modules[name] = sys.modules[module.__name__] = module
        try:
            exec(compile(text, shown, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self._modules[name]
            raise
        return module

    def _package_around(self, name: str) -> ModuleType:
        """Return a package that holds stored modules, and otherwise has what today's package of that name has."""

        def from_library(attribute: str) -> object:
            try:
                return getattr(self._library(name), attribute)
            except ImportError:  # It was a folder without `__init__.py`, and is gone.
                raise AttributeError(f"module {name!r} has no attribute {attribute!r}") from None

        package = ModuleType(name)
        vars(package)["__getattr__"] = from_library
        return package

    def _import(
        self,
        name: str,
        scope: Mapping[str, Any] | None = None,
        _locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Stand in for `__import__` in the stored modules."""
        if level:
            name = importlib.util.resolve_name("." * level + name, (scope or {}).get("__package__"))
        top = name.partition(".")[0]
        if top not in self._files and top not in self._packages:
            return self._import_library(name, None, None, fromlist, 0)
        module = self.load(name)
        for member in fromlist or ():
            inner = f"{name}.{member}"
            is_stored = inner in self._files or inner in self._packages
            if is_stored and member not in vars(module):
                setattr(module, member, self.load(inner))  # In a circle of imports, it is not yet set.
            elif member != "*" and not hasattr(module, member):
                with contextlib.suppress(ModuleNotFoundError):  # Python then says that the name cannot be imported.
                    self.load(inner)
        return module if fromlist else self.load(top)
