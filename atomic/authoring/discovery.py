"""Finds workflows: the host program's, the project's, the user's, packaged ones and Atomic's own."""

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs

from atomic.authoring.definition import Workflow
from atomic.authoring.loading import Loader, explained, workflows_in
from atomic.authoring.packages import Entry, Package, packages_of, python_files
from atomic.values.errors import AtomicError, InvalidDefinition, WorkflowNotFound
from atomic.values.settings import Layer, Settings, agent_dir
from atomic.values.spelling import did_you_mean


@attrs.frozen
class Found:
    workflow: Workflow[Any]
    origin: str
    """`host`, `project`, `user`, `package` or `builtin`."""


@attrs.frozen
class Diagnostic:
    code: str
    """`CONFIG_INVALID`, `PATH_NOT_FOUND`, `IMPORT_FAILED`, `INVALID_DEFINITION` or `DUPLICATE_NAME`."""
    source: str
    message: str


class _Scan:
    """One reading of the places that hold workflows. A place is imported only when a search gets that far."""

    def __init__(self, settings: Settings, extra: Sequence[Workflow[Any]], packages: Sequence[str]) -> None:
        self.settings = settings
        self.loader = Loader()
        self.diagnostics: list[Diagnostic] = []
        self._launch_packages = packages
        self._taken: dict[tuple[str, str | None], Workflow[Any]] = {}
        places: list[Callable[[], Iterator[Found]]] = [
            lambda: (Found(each, "host") for each in extra),
            *(functools.partial(self._from_layer, layer) for layer in settings.layers),
            self._from_packages,
            self._from_entry_points,
        ]
        self.places = [functools.cache(functools.partial(self._read, place)) for place in places]

    @contextlib.contextmanager
    def _reporting(self, source: object) -> Iterator[None]:
        try:
            yield
        except AtomicError as error:
            self.diagnostics.append(Diagnostic(error.code, str(source), str(error)))

    def _read(self, place: Callable[[], Iterator[Found]]) -> list[Found]:
        kept = []
        for found in place():
            each = found.workflow
            key = (each.name, each.agent)
            if not (first := self._taken.get(key)):
                self._taken[key] = each
                kept.append(found)
            elif first.function.__code__ != each.function.__code__ or first.source != each.source:
                message = f"Workflow {each.name!r} of {each.source} is hidden by the one in {first.source}."
                self.diagnostics.append(Diagnostic("DUPLICATE_NAME", str(each.source), message))
        return kept

    def _from_module(self, source: object, load: Callable[[], ModuleType], origin: str) -> Iterator[Found]:
        with self._reporting(source):
            for each in workflows_in(load()):
                with self._reporting(source):
                    _ = each.inputs
                    yield Found(each, origin)

    def _from_files(self, files: Sequence[Path], origin: str) -> Iterator[Found]:
        for file in files:
            yield from self._from_module(file, functools.partial(self.loader.load, file), origin)

    def _from_layer(self, layer: Layer) -> Iterator[Found]:
        own = Path(layer.source).parent
        origin = "user" if own == agent_dir() else "project" if own in self.settings.folders else "host"
        places = []
        with self._reporting(layer.source):
            places = [layer.base / os.path.expanduser(path) for path in layer.get("workflowPaths", list[str]) or ()]
        for place in places:
            if not place.exists():
                message = f"{place} does not exist. Correct workflowPaths in {layer.source}."
                self.diagnostics.append(Diagnostic("PATH_NOT_FOUND", str(place), message))
        for place in places if origin == "host" else [*places, own / "workflows"]:
            yield from self._from_files(python_files(place) if place.exists() else [], origin)

    @functools.cached_property
    def packages(self) -> list[Package]:
        """Those that are enabled and present. Of two entries for one package, the nearer counts."""
        listed = [Package(Entry(source), self.settings.layers[0].base) for source in self._launch_packages]
        for package in listed:
            if not package.folder.exists():
                with self._reporting(package.entry.source):
                    package.fetch()
        for layer in self.settings.layers:
            with self._reporting(layer.source):
                listed += packages_of(layer)
        nearest: dict[str, Package] = {}
        for package in listed:
            nearest.setdefault(package.identity, package)
        enabled = [package for package in nearest.values() if package.entry.enabled]
        for package in enabled:
            if not package.folder.is_dir():
                fix = "Fetch it with: atomic install" if package.git else f"There is no folder {package.folder}."
                message = f"Package {package.entry.source} is missing. {fix}"
                self.diagnostics.append(Diagnostic("PATH_NOT_FOUND", package.entry.source, message))
        return [package for package in enabled if package.folder.is_dir()]

    def _from_packages(self) -> Iterator[Found]:
        for package in self.packages:
            with self._reporting(package.folder):
                files = [package.folder / file for file, selected in package.workflow_files().items() if selected]
                yield from self._from_files(files, "package")

    def _from_entry_points(self) -> Iterator[Found]:
        from importlib.metadata import entry_points

        modules = {point.module for point in entry_points(group="atomic.workflows")}
        for builtin, name in sorted((name.startswith("atomic."), name) for name in modules):
            load = functools.partial(explained, name, functools.partial(importlib.import_module, name))
            yield from self._from_module(name, load, "builtin" if builtin else "package")


class Registry:
    """The workflows of one runtime. `extra` are the host program's own, and `packages` are for this launch only."""

    def __init__(
        self, settings: Settings, *, extra: Sequence[Workflow[Any]] = (), packages: Sequence[str] = ()
    ) -> None:
        self._extra, self._packages = tuple(extra), tuple(packages)
        self._scan = _Scan(settings, self._extra, self._packages)
        self._files = Loader()
        self._lock = threading.RLock()

    def all(self) -> list[Found]:
        """Nearest first."""
        with self._lock:
            return [found for place in self._scan.places for found in place()]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        self.all()
        return list(self._scan.diagnostics)

    def package_folders(self) -> list[Path]:
        return [package.folder for package in self._scan.packages]

    def reload(self) -> None:
        """Reads settings, trust and every workflow again. If that raises, the old set stays."""
        host = self._scan.settings.layers[0]
        scan = _Scan(Settings.load(host.base, host.values), self._extra, self._packages)
        with self._lock:
            importlib.invalidate_caches()
            for place in scan.places:
                place()
            self._scan, self._files = scan, Loader()

    def find(self, target: str, cwd: Path, agent: str | None = None) -> Workflow[Any]:
        """By name, `file.py`, `file.py:name` or `plan.toml`. A named file needs no trust, and is read as it is now."""
        if target.lower().endswith(".toml"):
            from atomic.authoring.plans.definition import plan_in

            return plan_in(cwd / os.path.expanduser(target))
        file, colon, name = target.rpartition(":")
        if not (colon and file.endswith(".py")):
            file, name = target, ""
        if not file.endswith(".py"):
            return self._named(target, agent)
        path = cwd / os.path.expanduser(file)
        if not path.is_file():
            near = did_you_mean(path.name, sorted(each.name for each in path.parent.glob("*.py")))
            raise WorkflowNotFound(f"There is no file {path}.{near}")
        module = self._load(path)
        offered = workflows_in(module) or workflows_in(module, imported=True)
        names = list(dict.fromkeys(each.name for each in offered))
        if not names:
            raise InvalidDefinition(f"{path} defines no workflow. Use @workflow, or end a builder with .compile().")
        if not name and len(names) > 1:
            raise WorkflowNotFound(f"{path} has several workflows: {', '.join(names)}. Name one: {file}:{names[-1]}")
        variants = _called(name or names[0], workflows_in(module, imported=True))
        if not variants and isinstance(held := vars(module).get(name), Workflow):
            variants = [held]
        if not variants:
            raise WorkflowNotFound(f"{path} has no workflow {name!r}.{did_you_mean(name, names)}")
        return _variant(variants, agent) or _no_variant(variants, agent)

    def recover(self, name: str, source: str | None, agent: str | None) -> Workflow[Any]:
        """The workflow of a recorded run: the host's own, else the one in its recorded file, else by name."""
        if source and source.lower().endswith(".toml"):
            from atomic.authoring.plans.definition import recorded_plan

            return recorded_plan(Path(source), name)
        if own := _variant(_called(name, self._extra), agent):
            return own
        if source and Path(source).is_file():
            module = _imported_by_host(Path(source)) or self._load(Path(source))
            if recorded := _variant(_called(name, workflows_in(module, imported=True)), agent):
                return recorded
        try:
            return self._named(name, agent)
        except WorkflowNotFound as error:
            place = f" It is not at the top level of {source}, where the run started." if source else ""
            raise WorkflowNotFound(f"Cannot find this run's workflow.{place}\n{error}") from None

    def _load(self, file: Path) -> ModuleType:
        with self._lock:
            self._files.forget_edited()
            return self._files.load(file)

    def _named(self, name: str, agent: str | None) -> Workflow[Any]:
        seen: list[Workflow[Any]] = []
        with self._lock:
            for place in self._scan.places:
                variants = _called(name, [found.workflow for found in place()])
                if chosen := _variant(variants, agent):
                    return chosen
                seen += variants
                if seen and not agent:
                    break
        if seen:
            return _no_variant(seen, agent)
        names = dict.fromkeys(found.workflow.name for found in self.all())
        lines = [f"There is no workflow {name!r}.{did_you_mean(name, names)}"]
        lines += [each.message for each in self.diagnostics if each.code != "DUPLICATE_NAME"][:5]
        if needs_trust(settings := self._scan.settings):
            lines.append(f"{settings.project} is not trusted, so its workflows are not loaded. Allow it: atomic trust")
        raise WorkflowNotFound("\n".join(lines))


def needs_trust(settings: Settings) -> bool:
    """Whether the project has something under `.atomic` that is ignored until it is trusted."""
    folder = settings.project / ".atomic"
    return not settings.trusted and folder.is_dir() and settings.project != Path.home().resolve()


def _imported_by_host(file: Path) -> ModuleType | None:
    for name in ("__main__", file.stem):
        origin = getattr(sys.modules.get(name), "__file__", None)
        if origin and Path(origin).resolve() == file.resolve():
            return sys.modules[name]
    return None


def _called(name: str, workflows: Sequence[Workflow[Any]]) -> list[Workflow[Any]]:
    """A function's own spelling, with underscores, also finds its workflow."""
    exact = [each for each in workflows if each.name == name]
    return exact or [each for each in workflows if each.name == name.replace("_", "-")]


def _variant(variants: Sequence[Workflow[Any]], agent: str | None) -> Workflow[Any] | None:
    """The one written for `agent`, else the one for any agent. With no `agent`, a lone variant will do."""
    by_agent = {each.agent: each for each in reversed(variants)}
    lone = variants[0] if len(by_agent) == 1 and not agent else None
    return by_agent.get(agent) or by_agent.get(None) or lone


def _no_variant(variants: Sequence[Workflow[Any]], agent: str | None) -> Workflow[Any]:
    agents = ", ".join(sorted({str(each.agent) for each in variants}))
    wanted = f", and not for {agent}" if agent else ""
    raise WorkflowNotFound(f"Workflow {variants[0].name!r} is written for {agents}{wanted}. Choose with --agent.")
