"""Finds the workflow that a name, a file or a recorded run means."""

import contextlib
import functools
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from atomic.authoring.definition import Workflow
from atomic.authoring.discovery.agents import agent_problem
from atomic.authoring.discovery.loading import Loader, folder_of, workflows_in
from atomic.values.errors import InvalidConfig, InvalidDefinition, WorkflowNotFound
from atomic.values.settings import Settings
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.authoring.discovery.scanning import Diagnostic, Found, Scan


class Registry:
    """The workflows that one runtime can find.

    `extra` are the host program's own, and `packages` are sources to load for this launch only. The modules for
    scanning and for plans are imported on first use, because a run of a named Python file needs neither.
    """

    def __init__(
        self, settings: Settings, *, extra: Sequence[Workflow[Any]] = (), packages: Sequence[str] = ()
    ) -> None:
        self._settings = settings
        self._extra = tuple(extra)
        self._packages = tuple(packages)
        self._loader = Loader()
        self._lock = threading.RLock()
        self.found_through_trust: weakref.WeakSet[Workflow[Any]] = weakref.WeakSet()
        """The workflows that a name has led to, and might not have if the project were not trusted."""

    @functools.cached_property
    def _scan(self) -> "Scan":
        return self._new_scan(self._settings)

    def _new_scan(self, settings: Settings) -> "Scan":
        from atomic.authoring.discovery.scanning import Scan

        return Scan(settings, self._extra, self._packages)

    def read_afresh(self) -> "tuple[list[Found], list[Diagnostic]]":
        """Return every workflow and every problem as they are now. Later searches do not see this reading."""
        scan = self._new_scan(self._settings)
        return [found for place in scan.places for found in place()], scan.diagnostics

    def all(self) -> "list[Found]":
        """Return every workflow, nearest first. It imports each place that has not been read yet."""
        with self._lock:
            return [found for place in self._scan.places for found in place()]

    @property
    def diagnostics(self) -> "list[Diagnostic]":
        """The problems that reading every place reveals."""
        self.all()
        return list(self._scan.diagnostics)

    def package_folders(self) -> list[Path]:
        """Return the folder of each package that is enabled and present."""
        return [package.folder for package in self._scan.packages]

    def workflow_folders(self) -> list[Path]:
        """Return the folders that the settings and the launch add to the usual places for workflows."""
        has_packages = bool(self._packages) or any(layer.values.get("packages") for layer in self._settings.layers)
        folders = self.package_folders() if has_packages else []
        for layer in self._settings.layers:
            with contextlib.suppress(InvalidConfig):  # A search by name reports it.
                paths = layer.get("workflowPaths", list[str]) or ()
                folders += [(layer.base / os.path.expanduser(path)).resolve() for path in paths]
        return folders

    def importer_beside(self, file: Path) -> Callable[..., ModuleType]:
        """Return the `__import__` that a workflow in this file gets, which also finds the modules beside it."""
        with self._lock:
            self._loader.forget_edited()
            return self._loader.folder(file.parent).import_

    def reload(self) -> None:
        """Read the settings, trust and every workflow again. If that raises, the old workflows stay."""
        host = self._settings.layers[0]
        scan = self._new_scan(Settings.load(host.base, host.values))
        with self._lock:
            importlib.invalidate_caches()
            for place in scan.places:
                place()
            self._scan = scan
            self._loader = Loader()

    def find(self, target: str, cwd: Path, agent: str | None = None) -> Workflow[Any]:
        """Return the workflow that a name, `file.py`, `file.py:name` or `plan.toml` means, in the variant for `agent`.

        A file is relative to `cwd`, needs no trust, and is read as it is now. Raises `WorkflowNotFound`, or
        `InvalidDefinition` if the file cannot be loaded.
        """
        if target.lower().endswith(".toml"):
            from atomic.authoring.plans.definition import plan_in

            return plan_in(cwd / os.path.expanduser(target))
        file, colon, name = target.rpartition(":")
        if colon and file.lower().endswith(".py"):
            return self._find_in_file(file, name, cwd, agent)
        if target.lower().endswith(".py"):
            return self._find_in_file(target, "", cwd, agent)
        return self._find_by_name(target, agent)

    def has_own(self, name: str) -> bool:
        """Return whether the host program has a workflow of this name."""
        return bool(_with_name(name, self._extra))

    def check_exists(self, target: str, cwd: Path) -> None:
        """Raise `WorkflowNotFound` unless a file has this path, or a workflow this name. It loads no named file."""
        file = target.rpartition(":")[0] or target
        if file.lower().endswith((".py", ".toml")):
            if not (cwd / os.path.expanduser(file)).is_file():
                raise WorkflowNotFound(f"There is no file {cwd / file}.")
        elif not _with_name(target, [found.workflow for found in self.all()]):
            self._find_by_name(target, None)

    def _find_in_file(self, file: str, name: str, cwd: Path, agent: str | None) -> Workflow[Any]:
        """Return a file's workflow, by its own name or its variable's. With no name, the file must have just one."""
        path = cwd / os.path.expanduser(file)
        if not path.is_file():
            near = did_you_mean(path.name, sorted(each.name for each in path.parent.glob("*.[pP][yY]")))
            raise WorkflowNotFound(f"There is no file {path}.{near}")
        module = self._load(path)
        offered = workflows_in(module) or workflows_in(module, imported=True)
        names = list(dict.fromkeys(each.name for each in offered))
        if not names:
            raise InvalidDefinition(f"{path} defines no workflow. Use @workflow, or end a builder with .compile().")
        if not name and len(names) > 1:
            raise WorkflowNotFound(f"{path} has several workflows: {', '.join(names)}. Name one: {file}:{names[-1]}")
        variants = _with_name(name or names[0], workflows_in(module, imported=True))
        if not variants:
            variable = vars(module).get(name)
            if not isinstance(variable, Workflow):
                raise WorkflowNotFound(f"{path} has no workflow {name!r}.{did_you_mean(name, names)}")
            variants = [variable]
        return _choose_variant(variants, agent) or _refuse_agent(variants, agent, self._settings)

    def recover(self, name: str, source: str | None, agent: str | None) -> Workflow[Any]:
        """Return a recorded run's workflow: the host's own, else the one in the run's file, else one of that name."""
        if source and source.lower().endswith(".toml"):
            from atomic.authoring.plans.definition import recorded_plan

            return recorded_plan(Path(source), name)
        if own := _choose_variant(_with_name(name, self._extra), agent):
            return own
        if source and Path(source).is_file():
            module = _imported_by_host(Path(source)) or self._load(Path(source))
            if recorded := workflow_named(module, name, agent):
                return recorded
        try:
            return self._find_by_name(name, agent)
        except WorkflowNotFound as error:
            place = ""
            if source and Path(source).is_file():
                place = f" It is not at the top level of {source}, where the run started."
            elif source:
                place = f" Its file {source} is gone."
            raise WorkflowNotFound(f"Cannot find this run's workflow.{place}\n{error}") from None

    def _load(self, file: Path) -> ModuleType:
        with self._lock:
            self._loader.forget_edited()
            return self._loader.load(file)

    def _find_by_name(self, name: str, agent: str | None) -> Workflow[Any]:
        """Return the nearest workflow of this name, reading no more places than that takes."""
        seen: list[Workflow[Any]] = []
        with self._lock:
            for place in self._scan.places:
                variants = _with_name(name, [found.workflow for found in place()])
                if chosen := _choose_variant(variants, agent):
                    if broken := self._scan.hidden_by.get((chosen.name, chosen.agent)):
                        advice = f"Correct that file, or remove it to use the {chosen.name!r} of {chosen.source}."
                        raise InvalidDefinition(f"{broken.message}\n{advice}")
                    origin = next(found.origin for found in place() if found.workflow is chosen)
                    if origin in ("project", "package") and self._scan.settings.trusted:
                        self.found_through_trust.add(chosen)
                    return chosen
                seen += variants
                if seen and not agent:
                    break
        if seen:
            _refuse_agent(seen, agent, self._settings)
        names = dict.fromkeys(found.workflow.name for found in self.all())
        lines = [f"There is no workflow {name!r}.{did_you_mean(name, names)}"]
        lines += [each.message for each in self.diagnostics if each.code != "DUPLICATE_NAME"][:5]
        settings = self._scan.settings
        if needs_trust(settings):
            lines.append(f"{settings.project} is not trusted, so its workflows are not loaded. Allow it: atomic trust")
        raise WorkflowNotFound("\n".join(lines))


def needs_trust(settings: Settings) -> bool:
    """Return whether the project has something under `.atomic` that is ignored until it is trusted."""
    folder = settings.project / ".atomic"
    return not settings.trusted and folder.is_dir() and settings.project != Path.home().resolve()


def _imported_by_host(file: Path) -> ModuleType | None:
    """Return the file's module if the host program has imported it, so that its code does not run a second time."""
    for name in ("__main__", file.stem):
        origin = getattr(sys.modules.get(name), "__file__", None)
        if origin and os.path.exists(origin) and file.samefile(origin) and not folder_of(vars(sys.modules[name])):
            return sys.modules[name]
    return None


def workflow_named(module: ModuleType, name: str, agent: str | None) -> Workflow[Any] | None:
    """Return the workflow that a module has under this name, in the variant for `agent`."""
    return _choose_variant(_with_name(name, workflows_in(module, imported=True)), agent)


def _with_name(name: str, workflows: Sequence[Workflow[Any]]) -> list[Workflow[Any]]:
    """Return the workflows of this name. The function's own spelling, with underscores, finds its workflow too."""
    exact = [each for each in workflows if each.name == name]
    return exact or [each for each in workflows if each.name == name.replace("_", "-")]


def _choose_variant(variants: Sequence[Workflow[Any]], agent: str | None) -> Workflow[Any] | None:
    """Return the variant for `agent`, or else the one for any agent. With no `agent`, a lone variant will do."""
    by_agent: dict[str | None, Workflow[Any]] = {each.agent: each for each in reversed(variants)}
    if agent in by_agent:
        return by_agent[agent]
    if None in by_agent:
        return by_agent[None]
    if not agent and len(by_agent) == 1:
        return variants[0]
    return None


def _refuse_agent(variants: Sequence[Workflow[Any]], agent: str | None, settings: Settings) -> NoReturn:
    agents = ", ".join(sorted({str(each.agent) for each in variants}))
    wanted = f", and not for {agent}" if agent else ""
    choice = f"Workflow {variants[0].name!r} is written for {agents}{wanted}. Choose with --agent."
    problems = filter(None, (agent_problem(each, settings) for each in variants))
    raise WorkflowNotFound("\n".join([choice, *problems]))
