"""The versions of workflows that one runtime knows: today's source of each, and those that it has loaded again."""

import weakref
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from atomic.actors.journal_writer import in_thread
from atomic.authoring.definition import Workflow
from atomic.authoring.discovery.loading import folder_of, import_or_explain
from atomic.control.host import Host
from atomic.edits.source import PLAN_PROMPTS, Source, is_plan, read_source
from atomic.journal.code_events import Code
from atomic.journal.contents import read_contents
from atomic.journal.state import RunState
from atomic.values.errors import AtomicError, InvalidDefinition
from atomic.values.settings import agent_dir, is_trusted

Importer = Callable[..., ModuleType]


class NoStoredCode(AtomicError):
    """A run cannot go on with the code that it last ran on. The message is a sentence that says why."""


class Versions:
    """Reads today's source once for each workflow, and imports each stored version once."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._sources: weakref.WeakKeyDictionary[Workflow[Any], Source | None] = weakref.WeakKeyDictionary()
        self._loaded: dict[tuple[Code, str, str | None], tuple[Importer, Workflow[Any]]] = {}
        """Each stored workflow, by its code, name and variant, with what gave it the libraries beside its file."""

    @staticmethod
    def is_read_by_atomic(workflow: Workflow[Any]) -> bool:
        """Return whether Atomic read the workflow from its file, and so can read it again after an edit."""
        return folder_of(workflow.home) is not None or is_plan(workflow.source)

    def source_of(self, workflow: Workflow[Any]) -> Source | None:
        """Return a workflow's own source, or `None` if it has no file."""
        if workflow not in self._sources:
            self._sources[workflow] = self._read(workflow)
        return self._sources[workflow]

    def _read(self, workflow: Workflow[Any]) -> Source | None:
        host = self._host
        project = host.root
        places = [project / ".atomic", agent_dir()]
        if workflow.source:
            places += [folder for folder in workflow.source.parents if folder.name == ".atomic"]
        is_discovered = self.is_read_by_atomic(workflow)
        if is_discovered:
            places += host.registry().workflow_folders()
        source = read_source(workflow, project, [place for place in places if not project.is_relative_to(place)])
        if source and is_discovered and workflow in host.registry().found_through_trust:
            return Source(msgspec.structs.replace(source.code, needs_trust=True), source.contents)
        return source

    async def contents_of(self, code: Code) -> dict[str, bytes]:
        """Return the bytes of a version's files by their ids, leaving out those that the journal lacks."""
        return await in_thread(read_contents, self._host.store, {file.content for file in code.files})

    def check_allowed(self, state: RunState, *, agreed: bool) -> None:
        """Raise `NoStoredCode` unless the run's stored code may run here. `agreed` says that a person has asked."""
        code = state.code.current
        run = state.run_id[:8]
        if code is None and state.plan:
            return  # Version 0.1.0 kept a plan's text too.
        if code is None or not code.stored:
            raise NoStoredCode("The code that it last ran on is not stored.")
        if code.needs_trust and not is_trusted(self._host.root):
            raise NoStoredCode(
                f"Its stored code does not run while {self._host.root} is not trusted. Allow it: atomic trust"
            )
        if code.imported and not agreed:
            raise NoStoredCode(
                f"Its stored code came from an import, and runs only if you agree: atomic resume {run} --stored"
            )

    async def stored(self, state: RunState, *, agreed: bool = False) -> Workflow[Any]:
        """Return the workflow that a run last ran on, from the journal. Raises `NoStoredCode`."""
        self.check_allowed(state, agreed=agreed)
        code = state.code.current
        created = state.created
        if code is None:
            from atomic.authoring.plans.definition import recorded_plan

            assert state.plan
            return recorded_plan(Path(str(state.source)), created.name, state.plan.begun.definition.encode())
        key = (code, created.name, created.variant)
        importer = self._host.registry().importer_beside(self._host.root / code.files[0].path)
        if key not in self._loaded or self._loaded[key][0] != importer:  # An edit of those libraries makes a new one.
            contents = await self.contents_of(code)
            if any(file.content not in contents for file in code.files):
                raise NoStoredCode("The journal has lost the code that it last ran on.")
            try:
                self._loaded[key] = importer, self._load(state, code, contents, importer)
            except AtomicError as error:
                raise NoStoredCode(f"The code that it last ran on no longer loads. {error}") from None
        return self._loaded[key][1]

    def _load(self, state: RunState, code: Code, contents: dict[str, bytes], importer: Importer) -> Workflow[Any]:
        # Most runs never need stored code, and a host program's may need no discovery at all.
        from atomic.authoring.discovery.registry import workflow_named
        from atomic.edits.stored import StoredModules

        created = state.created
        own = code.files[0]
        file = self._host.root / own.path
        modules = StoredModules(code, contents, self._host.root, importer)
        if is_plan(file):
            from atomic.authoring.plans.definition import recorded_plan

            prompts = import_or_explain(f"the stored {file}", lambda: modules.load(PLAN_PROMPTS))
            return recorded_plan(file, created.name, contents[own.content], prompts)
        module = import_or_explain(f"the stored {file}", lambda: modules.load(own.module))
        if workflow := workflow_named(module, created.name, created.variant):
            return workflow
        raise InvalidDefinition(f"The stored {file} does not define {created.name!r} at its top level.")
