"""Finds the workflow that a name, a file or a recorded run means."""

import functools
import importlib
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from atomic.authoring.definition import Workflow
from atomic.authoring.discovery.loading import Loader, workflows_in
from atomic.values.errors import InvalidDefinition, WorkflowNotFound
from atomic.values.settings import Settings
from atomic.values.spelling import did_you_mean

if TYPE_CHECKING:
    from atomic.authoring.discovery.scanning import Diagnostic, Found, Scan


class Registry:
    """The workflows of one runtime. `extra` are the host program's own, and `packages` are for this launch only."""

    def __init__(
        self, settings: Settings, *, extra: Sequence[Workflow[Any]] = (), packages: Sequence[str] = ()
    ) -> None:
        self._settings, self._extra, self._packages = settings, tuple(extra), tuple(packages)
        self._files = Loader()
        self._lock = threading.RLock()

    @functools.cached_property
    def _scan(self) -> "Scan":
        """A run of a named file needs none."""
        return self._new_scan(self._settings)

    def _new_scan(self, settings: Settings) -> "Scan":
        from atomic.authoring.discovery.scanning import Scan

        return Scan(settings, self._extra, self._packages)

    def all(self) -> "list[Found]":
        """Nearest first."""
        with self._lock:
            return [found for place in self._scan.places for found in place()]

    @property
    def diagnostics(self) -> "list[Diagnostic]":
        self.all()
        return list(self._scan.diagnostics)

    def package_folders(self) -> list[Path]:
        return [package.folder for package in self._scan.packages]

    def reload(self) -> None:
        """Reads settings, trust and every workflow again. If that raises, the old set stays."""
        host = self._settings.layers[0]
        scan = self._new_scan(Settings.load(host.base, host.values))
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
        if not (colon and file.lower().endswith(".py")):
            file, name = target, ""
        if not file.lower().endswith(".py"):
            return self._named(target, agent)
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
        variants = _called(name or names[0], workflows_in(module, imported=True))
        if not variants and isinstance(held := vars(module).get(name), Workflow):
            variants = [held]
        if not variants:
            raise WorkflowNotFound(f"{path} has no workflow {name!r}.{did_you_mean(name, names)}")
        return _variant(variants, agent) or _refuse_agent(variants, agent)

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
                    if broken := self._scan.hidden_by.get((chosen.name, chosen.agent)):
                        advice = f"Correct that file, or remove it to use the {chosen.name!r} of {chosen.source}."
                        raise InvalidDefinition(f"{broken.message}\n{advice}")
                    return chosen
                seen += variants
                if seen and not agent:
                    break
        if seen:
            _refuse_agent(seen, agent)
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


def _refuse_agent(variants: Sequence[Workflow[Any]], agent: str | None) -> NoReturn:
    agents = ", ".join(sorted({str(each.agent) for each in variants}))
    wanted = f", and not for {agent}" if agent else ""
    raise WorkflowNotFound(f"Workflow {variants[0].name!r} is written for {agents}{wanted}. Choose with --agent.")
