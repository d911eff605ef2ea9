"""Operations that make a new run from an old one."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import attrs

from atomic.actors.writer import DuplicateKey, RunLog, in_thread
from atomic.authoring.definition import Workflow
from atomic.control.base import RunId
from atomic.control.starting import AgentName, Caps, Inputs, Label, LaunchKey, ModelName, Queue, RestoreFiles, Starting
from atomic.control.table import operation
from atomic.control.views import RunView
from atomic.journal.codec import Codec
from atomic.journal.fingerprints import may_write
from atomic.journal.state import RunState
from atomic.values.budget import Budget, layered
from atomic.values.checking import check
from atomic.values.errors import InvalidInput, WorkflowRunNotFoundError
from atomic.values.records import Json, to_json

if TYPE_CHECKING:
    from atomic.actors.steps import Steps
    from atomic.control.fork.reports import Forked, ForkReport


def _may_have_changed_files(state: RunState) -> bool:
    """Looking takes a few git processes: too much for each row of a batch, or for a run whose tools only compute."""
    if any(name.startswith("files ") for name in state.notes):
        return True
    if state.final and (state.created.key or "").startswith("batch:"):
        return False
    return any(map(may_write, {node.start.recipe for node in state.nodes if node.start.kind == "tool"}))


class Forking(Starting):
    def attach(self) -> None:
        super().attach()
        self.host.before_release.append(self._record_changes)
        self.host.services.before_writing = self._start_lookout

    def _start_lookout(self, steps: "Steps", recipe: str) -> "Callable[[int], Awaitable[None]] | None":
        from atomic.control.lookout import Lookout

        self.host.services.before_writing = Lookout(self.host).follow
        return self.host.services.before_writing(steps, recipe)

    async def _record_changes(self, log: RunLog) -> None:
        if not log.failure and _may_have_changed_files(log.state):
            from atomic.control.files import keep_changes

            await keep_changes(log, self.host.services)

    @operation(mutates=True)
    async def fork(
        self,
        run_id: RunId,
        inputs: Inputs = None,
        *,
        workflow: Annotated[str | None, "Another definition: a name, file.py, file.py:name or plan.toml"] = None,
        from_step: Annotated[str | None, "Run this step and those after it, even if they are unchanged"] = None,
        retry_failed: Annotated[bool, "Also run the steps whose errors the workflow caught"] = False,
        restore_files: RestoreFiles = False,
        replies: Annotated[dict[int, Json] | None, "Answers by step index, for questions that are unchanged"] = None,
        model: ModelName = None,
        agent: AgentName = None,
        label: Label = None,
        key: LaunchKey = None,
        budget: Caps = None,
        queue: Queue = False,
        dry_run: Annotated[bool, "Only tell which steps would be reused, and why the others would run"] = False,
    ) -> RunView:
        """Start a new run from an old one, reusing its unchanged steps. Inputs that are left out stay as they were."""
        options: dict[str, Any] = {"model": model, "agent": agent, "label": label, "key": key, "budget": budget}
        options |= {"from_step": from_step, "retry_failed": retry_failed, "restore_files": restore_files}
        options |= {"workflow": workflow, "replies": replies, "queue": queue, "dry_run": dry_run}
        return await self.start_fork(run_id, inputs, **options)

    async def start_fork(
        self,
        run_id: str,
        inputs: Mapping[str, object] | None = None,
        *,
        workflow: Workflow[Any] | str | None = None,
        keep_inputs: bool = True,
        from_step: str | None = None,
        retry_failed: bool = False,
        restore_files: bool = False,
        replies: Mapping[int, Json] | None = None,
        model: str | None = None,
        agent: str | None = None,
        label: str | None = None,
        key: str | None = None,
        budget: Budget | None = None,
        queue: bool = False,
        dry_run: bool = False,
    ) -> "Forked":
        """`fork`, with what it may reuse. Without `keep_inputs`, those that are left out have their defaults."""
        from atomic.control.files import work_of
        from atomic.control.fork import planning, reports, rewinding

        host = self.host
        source, _ = await host.state_of(run_id)
        old = source.created
        found = await self.definition_for_fork(source.run_id, workflow, agent)
        names = {parameter.name for parameter in found.inputs if keep_inputs} - set(inputs or ())
        stored = {name: value for name, value in old.inputs.items() if name in names}
        given = {**Codec(found.namespace).decode(stored), **(inputs or {})}
        created = self._creation(found, given, model or old.model, agent or old.agent, label or old.label, key)
        created.forked_from = source.run_id
        created.tool_limit = created.tool_limit.narrowed_by(old.tool_limit)
        if old.project == host.project and f"worktree {old.cwd}" not in source.notes:
            created.cwd = old.cwd
        answers = check(replies or {}, dict[int, Any], "replies")
        plan = planning.plan_for(source, from_step, retry_failed, answers, self.actor)
        if dry_run:
            from atomic.control.fork.forecast import forecast

            if restore_files:
                raise InvalidInput("A dry run makes no worktree, so it cannot judge --restore-files.")
            return await forecast(host, found, created, source, plan)
        notes: dict[str, Json] = {name: source.notes[name] for name in ("summary", "untracked") if name in source.notes}
        taken = await in_thread(host.store.find, key, host.project) if key else []
        if restore_files and not taken:
            plan, noted = await rewinding.rewind(source, plan, created, host.services)
            notes |= noted
        else:
            plan = await planning.with_files_checked(plan, source, Path(created.cwd), host)
        if created.cwd == old.cwd:  # The changes that it inherits are its own to keep.
            notes["inherited work"] = await in_thread(lambda: to_json(work_of(source), compact=True))
        notes["fork"] = to_json(plan, compact=True)
        eligibility = await in_thread(reports.eligibility, source, plan, created)
        try:
            await self._launch(found, created, layered(budget, source.chosen), queue, notes)
        except DuplicateKey:
            if (await host.state_of(str(key)))[0].created.forked_from != source.run_id:
                raise InvalidInput(
                    f"The key {key!r} belongs to a run that is no fork of {source.run_id[:8]}."
                ) from None
        view = host.view(*await host.state_of(key or created.run_id))
        return reports.Forked(**attrs.asdict(view, recurse=False), eligibility=eligibility)

    async def definition_for_fork(
        self, run_id: str, workflow: Workflow[Any] | str | None = None, agent: str | None = None
    ) -> Workflow[Any]:
        """The one that is named, or else the run's own as it is now."""
        source, _ = await self.host.state_of(run_id)
        if workflow is not None:
            return self._definition(workflow, agent or source.created.agent)
        return self._recorded_definition(source, agent)

    async def fork_report(self, run_id: str) -> "ForkReport":
        """Step by step, what a fork has reused, and why it ran the rest."""
        from atomic.control.fork import reports

        fork, source = (await self.host.state_of(run_id))[0], None
        if not fork.created.forked_from:
            raise InvalidInput(f"Run {fork.run_id[:8]} is no fork.")
        with contextlib.suppress(WorkflowRunNotFoundError):
            source, _ = await self.host.state_of(fork.created.forked_from)
        return reports.report(fork, source)
