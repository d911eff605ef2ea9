"""Imports a user's file, and the helper modules beside it, from their source as it is now."""

import builtins
import importlib
import importlib.util
import re
import sys
import zlib
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from atomic.authoring.definition import Workflow
from atomic.values.errors import AtomicError, InvalidDefinition


class ImportFailed(InvalidDefinition):
    """A module's own code failed while it was imported."""

    code = "IMPORT_FAILED"


class _Folder:
    """One reading of a folder's files. Two folders, or two readings of one, may each have their own `lib`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = _import_root(path)
        self.sources: dict[Path, bytes] = {}
        self.loaded: dict[Path, ModuleType] = {}
        self.displaced: dict[str, ModuleType] = {}

    def edited(self) -> bool:
        return any(not path.is_file() or path.read_bytes() != source for path, source in self.sources.items())

    def spec(self, name: str, parents: Sequence[str] | None = None) -> ModuleSpec | None:
        for parent in parents or (self.root, self.path):
            base = Path(parent, name.rpartition(".")[2])
            for file in (base / "__init__.py", base.with_suffix(".py")):
                if file.is_file():
                    return importlib.util.spec_from_file_location(name, file, loader=_Source(name, file, self))
            if base.is_dir():
                namespace = ModuleSpec(name, None, is_package=True)
                namespace.submodule_search_locations = [str(base)]
                return namespace
        return None

    def import_(self, *args: Any, **options: Any) -> ModuleType:
        """The `import` statement of this folder's modules, so one inside a function finds its own helpers too."""
        _helpers.switch_to(self)
        return builtins.__import__(*args, **options)


class _Source(SourceFileLoader):
    """Never uses bytecode, whose check by size and second misses a quick edit."""

    def __init__(self, name: str, file: Path, folder: _Folder) -> None:
        super().__init__(name, str(file))
        self._file, self._folder = file, folder

    def get_code(self, fullname: str | None) -> CodeType:
        source = self._folder.sources[self._file] = self._file.read_bytes()
        return compile(source, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._folder.import_}
        super().exec_module(module)


class _Helpers:
    """Finds the modules of the folder in use. It yields to installed ones, so that `queue.py` breaks nothing."""

    def __init__(self) -> None:
        self._folder: _Folder | None = None
        self._owners: dict[str, _Folder] = {}

    def switch_to(self, folder: _Folder) -> None:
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
            sys.modules[name], self._owners[name] = module, folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        folder = self._owners.get(name.partition(".")[0]) if path else self._folder
        if not folder or not (spec := folder.spec(name, path)):
            return None
        if not path and any(other.find_spec(name, None) for other in sys.meta_path if other is not self):
            return None
        self._owners[name] = folder
        return spec


_helpers = _Helpers()


def _import_root(folder: Path) -> Path:
    """The folder from which a dotted name reaches this one."""
    for parent in (folder, *folder.parents):
        if parent.name in ("site-packages", "dist-packages") and str(parent) in sys.path:
            return parent
    while folder.name.isidentifier() and (folder / "__init__.py").is_file():
        folder = folder.parent
    return folder


class Loader:
    """Imports each file once, and again when it or one of its helpers has been edited."""

    def __init__(self) -> None:
        self._folders: dict[Path, _Folder] = {}

    def forget_edited(self) -> None:
        self._folders = {path: folder for path, folder in self._folders.items() if not folder.edited()}

    def load(self, file: Path) -> ModuleType:
        """Raises `InvalidDefinition`, with the user's own frames."""
        file = file.resolve()
        folder = self._folders.get(file.parent) or self._folders.setdefault(file.parent, _Folder(file.parent))
        _helpers.switch_to(folder)
        if file not in folder.loaded:
            folder.loaded[file] = explained(str(file), lambda: _import_in_package(file, folder) or _run(file, folder))
        return folder.loaded[file]


def _import_in_package(file: Path, folder: _Folder) -> ModuleType | None:
    """A module of a package keeps its real name."""
    if file.suffix != ".py":  # Python's import finds no `FLOW.PY`, which therefore runs as a file.
        return None
    parts = file.relative_to(folder.root).with_suffix("").parts
    if (len(parts) == 1 and not folder.root.name.endswith("-packages")) or not all(map(str.isidentifier, parts)):
        return None
    top = importlib.util.find_spec(parts[0])
    places = (top.submodule_search_locations or [top.origin or ""]) if top else []
    if not any(file.is_relative_to(Path(place).resolve()) for place in places):
        return None
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))


def _run(file: Path, folder: _Folder) -> ModuleType:
    name = re.sub(r"\W", "_", file.stem) + f"_{zlib.crc32(bytes(file)):08x}"
    source = _Source(name, file, folder)
    spec = ModuleSpec(name, source, origin=str(file))
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    source.exec_module(module)
    return module


def explained(what: str, load: Callable[[], ModuleType]) -> ModuleType:
    """Imports a module, and turns any failure of its code into `InvalidDefinition`."""
    try:
        return load()
    except (Exception, SystemExit) as error:
        import traceback

        report = traceback.TracebackException.from_exception(error)
        ours = (f"{Path(__file__).parents[2]}/", f"{Path(importlib.__file__).parent}/", "<frozen ")
        frames = traceback.format_list([frame for frame in report.stack if not frame.filename.startswith(ours)])
        cause = [str(error)] if isinstance(error, AtomicError) else report.format_exception_only()
        kind = InvalidDefinition if isinstance(error, InvalidDefinition) else ImportFailed
        raise kind("".join([f"Cannot load {what}:\n", *frames, *cause]).rstrip()) from None


def workflows_in(module: ModuleType, *, imported: bool = False) -> list[Workflow[Any]]:
    """The workflows that a module defines, or lists in `__all__`."""
    names = vars(module)

    def offered(name: str, each: Workflow[Any]) -> bool:
        borrowed = each.home is not names and any(value is each for value in each.home.values())
        return imported or not borrowed or name in names.get("__all__", ())

    return list(dict.fromkeys(each for name, each in names.items() if type(each) is Workflow and offered(name, each)))
