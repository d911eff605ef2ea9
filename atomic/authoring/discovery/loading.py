"""Imports a user's file, and the helper modules beside it, from their source as it is now."""

import builtins
import importlib
import importlib.util
import re
import sys
import traceback
import zlib
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from atomic.authoring.definition import Workflow
from atomic.values.errors import AtomicError, InvalidDefinition


class ImportFailed(InvalidDefinition):
    """A module's own code failed while it was imported."""

    code = "IMPORT_FAILED"


class ImportedFolder:
    """The modules that have been imported from one folder since it was last edited.

    Two folders, or one folder before and after an edit, may each have their own module of one name, such as `lib`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = _import_root(path)
        self.sources: dict[Path, bytes] = {}
        self.loaded: dict[Path, ModuleType] = {}
        self.displaced: dict[str, ModuleType] = {}
        """Its modules that were taken out of `sys.modules` while another folder used their names."""

    def edited(self) -> bool:
        """Return whether any file that was imported has since changed or gone."""
        return any(not path.is_file() or path.read_bytes() != source for path, source in self.sources.items())

    def read(self, file: Path) -> bytes:
        """Return a file's bytes as they were first read, so that a late import cannot bring in an edit."""
        if file not in self.sources:
            self.sources[file] = file.read_bytes()
        return self.sources[file]

    def activate(self) -> None:
        """Make this the folder whose modules Python's import system finds."""
        _helper_finder.switch_to(self)

    def spec(self, name: str, parents: Sequence[str] | None = None) -> ModuleSpec | None:
        """Return how to import a module from this folder or, for a submodule, from the folders of its package."""
        for parent in parents or (self.root, self.path):
            base = Path(parent, name.rpartition(".")[2])
            for file in (base / "__init__.py", base.with_suffix(".py")):
                if file in self.sources or file.is_file():
                    return importlib.util.spec_from_file_location(name, file, loader=_SourceLoader(name, file, self))
            if base.is_dir():
                namespace = ModuleSpec(name, None, is_package=True)
                namespace.submodule_search_locations = [str(base)]
                return namespace
        return None

    def import_(self, *args: Any, **options: Any) -> ModuleType:
        """Stand in for `__import__` in this folder's modules, so that an import in a function finds its own helpers."""
        self.activate()
        return builtins.__import__(*args, **options)


class _SourceLoader(SourceFileLoader):
    """Loads a module from its source. Cached bytecode is checked by size and second, which misses a quick edit."""

    def __init__(self, name: str, file: Path, folder: ImportedFolder) -> None:
        super().__init__(name, str(file))
        self._file = file
        self.folder = folder

    def get_data(self, path: str) -> bytes:
        return self.folder.read(self._file) if path == self.path else super().get_data(path)

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.folder.import_}
        super().exec_module(module)


def folder_of(names: Mapping[str, Any]) -> ImportedFolder | None:
    """Return the folder from which Atomic loaded the module with these globals, or `None` if a program imported it."""
    loader = names.get("__loader__")
    return loader.folder if isinstance(loader, _SourceLoader) else None


class _HelperFinder:
    """Finds the modules of the folder in use. Installed modules come first, so a user's `queue.py` breaks nothing."""

    def __init__(self) -> None:
        self._folder: ImportedFolder | None = None
        self._owners: dict[str, ImportedFolder] = {}

    def switch_to(self, folder: ImportedFolder) -> None:
        """Make this the folder in use, and swap its modules for those of other folders that have the same names."""
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if folder is self._folder:
            return
        self._folder = folder
        for name, owner in list(self._owners.items()):
            if owner is not folder and (owner.path == folder.path or folder.spec(name.partition(".")[0])):
                del self._owners[name]
                if name in sys.modules:
                    owner.displaced[name] = sys.modules.pop(name)
        while folder.displaced:
            name, module = folder.displaced.popitem()
            sys.modules[name] = module
            self._owners[name] = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Answer Python's import system. `path` is given for a submodule, which belongs to its package's folder."""
        folder = self._owners.get(name.partition(".")[0]) if path else self._folder
        if not folder:
            return None
        spec = folder.spec(name, path)
        if not spec:
            return None
        if not path and any(other.find_spec(name, None) for other in sys.meta_path if other is not self):
            return None
        self._owners[name] = folder
        return spec


_helper_finder = _HelperFinder()


def _import_root(folder: Path) -> Path:
    """Return the folder from which a dotted name reaches this one."""
    for parent in (folder, *folder.parents):
        if parent.name in ("site-packages", "dist-packages") and str(parent) in sys.path:
            return parent
    while folder.name.isidentifier() and (folder / "__init__.py").is_file():
        folder = folder.parent
    return folder


class Loader:
    """Imports each file once, and again when it or one of its helpers has been edited."""

    def __init__(self) -> None:
        self._folders: dict[Path, ImportedFolder] = {}

    def forget_edited(self) -> None:
        """Forget the folders in which a file has been edited, so that `load` imports their files again."""
        self._folders = {path: folder for path, folder in self._folders.items() if not folder.edited()}

    def folder(self, path: Path) -> ImportedFolder:
        """Return what has been imported from the folder with this real path."""
        if path not in self._folders:
            self._folders[path] = ImportedFolder(path)
        return self._folders[path]

    def load(self, file: Path) -> ModuleType:
        """Return a file's module. Raises `InvalidDefinition`, with the user's own frames, if its code fails."""
        file = file.resolve()
        folder = self.folder(file.parent)
        folder.activate()
        if file not in folder.loaded:
            folder.loaded[file] = import_or_explain(str(file), lambda: _import(file, folder))
        return folder.loaded[file]


def _import(file: Path, folder: ImportedFolder) -> ModuleType:
    return _import_in_package(file, folder) or _run_as_file(file, folder)


def _import_in_package(file: Path, folder: ImportedFolder) -> ModuleType | None:
    """Import a file under its real name if it is part of a package. Otherwise return `None`."""
    if file.suffix != ".py":  # Python's import finds no `FLOW.PY`, which therefore runs as a file.
        return None
    parts = file.relative_to(folder.root).with_suffix("").parts
    is_installed = folder.root.name.endswith("-packages")
    if len(parts) == 1 and not is_installed:
        return None
    if not all(part.isidentifier() for part in parts):
        return None
    top = importlib.util.find_spec(parts[0])
    if not top:
        return None
    places = top.submodule_search_locations or [top.origin or ""]  # The name may belong to some other package.
    if not any(file.is_relative_to(Path(place).resolve()) for place in places):
        return None
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))


def _run_as_file(file: Path, folder: ImportedFolder) -> ModuleType:
    """Run a file as a module, under a name that no other file has."""
    name = re.sub(r"\W", "_", file.stem) + f"_{zlib.crc32(bytes(file)):08x}"
    source = _SourceLoader(name, file, folder)
    spec = ModuleSpec(name, source, origin=str(file))
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    source.exec_module(module)
    return module


def import_or_explain(what: str, load: Callable[[], ModuleType]) -> ModuleType:
    """Return the module that `load` imports. A failure of its code raises `InvalidDefinition`, which names `what`."""
    try:
        return load()
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        ours = (f"{Path(__file__).parents[2]}/", f"{Path(importlib.__file__).parent}/", "<frozen ")
        frames = traceback.format_list([frame for frame in report.stack if not frame.filename.startswith(ours)])
        cause = [str(error)] if isinstance(error, AtomicError) else report.format_exception_only()
        kind = InvalidDefinition if isinstance(error, InvalidDefinition) else ImportFailed
        raise kind("".join([f"Cannot load {what}:\n", *frames, *cause]).rstrip()) from None


def workflows_in(module: ModuleType, *, imported: bool = False) -> list[Workflow[Any]]:
    """Return the workflows that a module defines or lists in `__all__` and, with `imported`, those that it imports."""
    names = vars(module)
    workflows = []
    for name, value in names.items():
        if type(value) is not Workflow or value in workflows:
            continue
        is_from_elsewhere = value.home is not names and any(each is value for each in value.home.values())
        if imported or not is_from_elsewhere or name in names.get("__all__", ()):
            workflows.append(value)
    return workflows
