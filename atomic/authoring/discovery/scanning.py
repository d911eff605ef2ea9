"""Reads the places that hold workflows: the host program, the project, the user's folder, packages and Atomic."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import attrs
import msgspec

from atomic.authoring.definition import Workflow
from atomic.authoring.discovery.agents import agent_problem
from atomic.authoring.discovery.loading import Loader, import_or_explain, workflows_in
from atomic.authoring.discovery.packages import Package, PackageEntry, packages_of, python_files
from atomic.values.errors import AtomicError, InvalidDefinition
from atomic.values.settings import Layer, Settings, agent_dir


class Found(msgspec.Struct, frozen=True):
    """A workflow, and the kind of place in which it was found."""

    workflow: Workflow[Any]
    origin: str
    """`host`, `project`, `user`, `package` or `builtin`."""


@attrs.frozen
class Diagnostic:
    """A problem with a file, a setting or a package, which did not stop the search."""

    code: str
    """`CONFIG_INVALID`, `PATH_NOT_FOUND`, `IMPORT_FAILED`, `INVALID_DEFINITION` or `DUPLICATE_NAME`."""
    source: str
    message: str


class Scan:
    """One reading of the places that hold workflows.

    `places` has a function for each, nearest first, which returns its workflows. A place is imported only when a search
    first calls its function.
    """

    def __init__(self, settings: Settings, extra: Sequence[Workflow[Any]], packages: Sequence[str]) -> None:
        self.settings = settings
        self.loader = Loader()
        self.diagnostics: list[Diagnostic] = []
        self.hidden_by: dict[tuple[str, str | None], Diagnostic] = {}
        """By a workflow's name and agent: a nearer file of that name, which could not be loaded."""
        self._launch_packages = packages
        self._nearest: dict[tuple[str, str | None], Workflow[Any]] = {}
        places: list[Callable[[], Iterator[Found]]] = [
            lambda: (Found(each, "host") for each in extra),
            *(functools.partial(self._from_layer, layer) for layer in settings.layers),
            self._from_packages,
            self._from_entry_points,
        ]
        self.places = [functools.cache(functools.partial(self._read, place)) for place in places]

    @contextlib.contextmanager
    def _reporting(self, source: object) -> Iterator[None]:
        """Turn an error of Atomic's in the block into a diagnostic about `source`, and go on."""
        try:
            yield
        except AtomicError as error:
            self.diagnostics.append(Diagnostic(error.code, str(source), str(error)))

    def _read(self, place: Callable[[], Iterator[Found]]) -> list[Found]:
        """Return a place's workflows, without those that a nearer workflow of the same name and agent hides."""
        broken_files = {
            Path(problem.source).stem.replace("_", "-"): problem
            for problem in self.diagnostics
            if problem.code in ("IMPORT_FAILED", "INVALID_DEFINITION") and problem.source.lower().endswith(".py")
        }
        kept = []
        for found in place():
            workflow = found.workflow
            key = (workflow.name, workflow.agent)
            nearer = self._nearest.get(key)
            if nearer is None:
                self._nearest[key] = workflow
                kept.append(found)
                if problem := broken_files.get(workflow.name.replace("_", "-")):
                    self.hidden_by[key] = problem
            elif nearer.function.__code__ != workflow.function.__code__ or nearer.source != workflow.source:
                message = f"Workflow {workflow.name!r} of {workflow.source} is hidden by the one in {nearer.source}."
                self.diagnostics.append(Diagnostic("DUPLICATE_NAME", str(workflow.source), message))
        return kept

    def _from_module(self, source: object, load: Callable[[], ModuleType], origin: str) -> Iterator[Found]:
        with self._reporting(source):
            for each in workflows_in(load()):
                with self._reporting(source):
                    _ = each.inputs  # Reading them reports a mistake in the signature.
                    yield Found(each, origin)
                    if problem := agent_problem(each, self.settings):
                        raise InvalidDefinition(problem)

    def _from_files(self, files: Sequence[Path], origin: str) -> Iterator[Found]:
        for file in files:
            yield from self._from_module(file, functools.partial(self.loader.load, file), origin)

    def _from_layer(self, layer: Layer) -> Iterator[Found]:
        """Yield the workflows of a settings file's `workflowPaths`, and of the `workflows` folder beside the file."""
        folder = Path(layer.source).parent
        if folder == agent_dir():
            origin = "user"
        elif folder in self.settings.folders:
            origin = "project"
        else:
            origin = "host"
        paths = []
        with self._reporting(layer.source):
            paths = [layer.base / os.path.expanduser(path) for path in layer.get("workflowPaths", list[str]) or ()]
        for path in paths:
            if not path.exists():
                message = f"{path} does not exist. Correct workflowPaths in {layer.source}."
                self.diagnostics.append(Diagnostic("PATH_NOT_FOUND", str(path), message))
        if origin != "host":
            paths.append(folder / "workflows")
        for path in paths:
            if path.exists():
                yield from self._from_files(python_files(path), origin)

    @functools.cached_property
    def packages(self) -> list[Package]:
        """The packages that are enabled and present. Of two entries for one package, the nearer counts."""
        listed = [Package(PackageEntry(source), self.settings.layers[0].base) for source in self._launch_packages]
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
        """Yield the workflows of installed Python packages, and then Atomic's own."""
        from importlib.metadata import entry_points  # It loads slowly, and most searches end before this.

        modules = {point.module for point in entry_points(group="atomic.workflows")}
        for builtin, name in sorted((name.startswith("atomic."), name) for name in modules):
            load = functools.partial(import_or_explain, name, functools.partial(importlib.import_module, name))
            yield from self._from_module(name, load, "builtin" if builtin else "package")
