"""Operations that give a run to this process: run and resume."""

import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import trio

from atomic.actors.core import ActorGone
from atomic.actors.requests import Outcome, Resume
from atomic.actors.steering import stages_to_resume, steering
from atomic.actors.writer import DuplicateKey, RunLog, in_thread
from atomic.authoring.calling import lineage_of
from atomic.authoring.definition import Workflow
from atomic.control.base import RunId
from atomic.control.host import Hosted
from atomic.control.starting import AgentName, Caps, Inputs, Label, LaunchKey, ModelName, Queue, RestoreFiles, Starting
from atomic.control.table import Elsewhere, operation
from atomic.control.views import RunView
from atomic.journal.codec import Codec, plain
from atomic.journal.events import RunCreated, RunNoted
from atomic.journal.replay import finished_after
from atomic.journal.state import RunState
from atomic.journal.store import Owner
from atomic.values.budget import Budget, layered
from atomic.values.errors import (
    InvalidInput,
    WorkflowRunNotResumableError,
    WorkflowRunOwnershipError,
    WorkflowStageResumeUnsupportedError,
)

if TYPE_CHECKING:
    from atomic.control.rehearsal import Rehearsal


Files = Literal["check", "restore", "keep"]


def _source_in(project: str, state: RunState) -> str | None:
    """The workflow's file in the checkout that the run moves to."""
    source = Path(state.notes.get("source", state.created.source) or "")
    moved = source.is_relative_to(state.created.project) and project / source.relative_to(state.created.project)
    return str(moved) if moved and moved.is_file() else None


def _taken(run_id: str, owner: Owner) -> WorkflowRunOwnershipError:
    holder = f"Process {owner.pid} on {owner.host} has run {run_id[:8]}"
    return WorkflowRunOwnershipError(f"{holder}. Follow it with: atomic wait {run_id[:8]}", run_id)


class Launching(Starting):
    async def start(
        self,
        workflow: Workflow[Any] | str,
        inputs: Mapping[str, object] | None = None,
        *,
        model: str | None = None,
        agent: str | None = None,
        label: str | None = None,
        key: str | None = None,
        budget: Budget | None = None,
        queue: bool = False,
    ) -> str:
        """Returns the run's id once the journal has it. `queue` leaves it pending, for another process.

        The same `key` gives the same run, and continues it if its process has gone.
        """
        workflow = self._definition(workflow, agent)
        created = self._creation(workflow, inputs, model, agent, label, key)
        try:
            await self._launch(workflow, created, budget, queue, {})
        except DuplicateKey:
            return await self._same_run(created, queue)
        return created.run_id

    async def rehearse(
        self,
        workflow: Workflow[Any] | str,
        inputs: Mapping[str, object] | None = None,
        *,
        model: str | None = None,
        agent: str | None = None,
    ) -> "Rehearsal":
        """A dry run: the body with stand-in results. It calls no model, tool or shell, and stores nothing."""
        from atomic.control.rehearsal import rehearse

        workflow = self._definition(workflow, agent)
        return await rehearse(self.host, workflow, self._creation(workflow, inputs, model, agent, None, None))

    async def _same_run(self, asked: RunCreated, queue: bool) -> str:
        state, owner = await self.host.state_of(str(asked.key))
        if (state.created.name, plain(state.created.inputs)) != (asked.name, plain(asked.inputs)):
            other = "other inputs" if state.created.name == asked.name else f"the workflow {state.created.name!r}"
            raise InvalidInput(f"The key {asked.key!r} belongs to run {state.run_id[:8]}, which has {other}.")
        if not (owner or queue) and state.status in ("pending", "running", "waiting"):
            try:
                await self.resume(state.run_id)
            except (WorkflowRunOwnershipError, WorkflowRunNotResumableError):
                return state.run_id  # Another launch with this key got there first.
        return state.run_id

    @operation(mutates=True)
    async def run(
        self,
        workflow: Annotated[str, "A workflow's name, file.py, file.py:name or plan.toml"],
        inputs: Inputs = None,
        *,
        model: ModelName = None,
        agent: AgentName = None,
        label: Label = None,
        key: LaunchKey = None,
        budget: Caps = None,
        queue: Queue = False,
        dry_run: Annotated[bool, "Only rehearse it, with stand-in results, to find mistakes at no cost"] = False,
    ) -> RunView:
        """Start a workflow. It goes on in the background."""
        if dry_run:
            return await self.rehearse(workflow, inputs, model=model, agent=agent)
        run_id = await self.start(
            workflow, inputs, model=model, agent=agent, label=label, key=key, budget=budget, queue=queue
        )
        return self.host.view(*await self.host.state_of(run_id))

    @operation(mutates=True)
    async def resume(
        self,
        run_id: RunId,
        *,
        stage_id: Annotated[str | None, "Only this paused stage"] = None,
        message: Annotated[str | None, "Words for the stages that were stopped"] = None,
        budget: Caps = None,
        cwd: Annotated[str | None, "Move the run to this folder, such as another checkout"] = None,
        restore_files: RestoreFiles = False,
        keep_files: Annotated[bool, "Go on even if the run's changes to files are gone"] = False,
    ) -> Outcome:
        """Continue a paused, blocked, failed, waiting or crashed run, without repeating finished work."""
        host, request = self.host, Resume(self.actor, stage_id, message, budget)
        if restore_files and keep_files:
            raise InvalidInput("Either restore the run's files, or keep them as they are.")
        files: Files = "restore" if restore_files else "keep" if keep_files else "check"
        folder = self._folder(cwd) if cwd else None
        run_id = await host.resolve(run_id)
        host.listen()
        while True:
            if self.forwarded and run_id not in host.runs.value:
                raise Elsewhere(run_id, host.owner)  # The asking process is the one to take it up.
            try:
                async with host.claiming(run_id) as held:
                    if not isinstance(held, Hosted):
                        return await self._take_up(held, request, folder, files)
            except Elsewhere as elsewhere:
                if not (stage_id or budget or await self._is_at_rest(run_id)):  # It may be too busy to say so itself.
                    raise _taken(run_id, elsewhere.owner) from None
                raise
            try:
                outcome = await held.ref.ask(request)
            except ActorGone:
                await held.log.watched.until(lambda _: held.released)
                continue
            if self.forwarded and outcome.status == "noop":
                raise _taken(run_id, host.owner)
            return outcome

    async def _is_at_rest(self, run_id: str) -> bool:
        state, _ = await self.host.state_of(run_id)
        return state.status != "running" or any(node.status == "paused" for node in state.nodes)

    def _folder(self, cwd: str) -> Path:
        folder = (self.host.cwd / cwd).resolve()
        if not (folder.is_dir() and folder.is_relative_to(self.host.project)):
            raise InvalidInput(f"{folder} is no folder of this project, {self.host.project}.")
        return folder

    async def _take_up(
        self, log: RunLog, request: Resume, folder: Path | None = None, files: Files = "check"
    ) -> Outcome:
        host, state = self.host, log.state
        self._check_resumable(state, request, moving=bool(folder))
        created = state.created
        source = _source_in(host.project, state) if folder else None
        workflow = self._recorded_definition(state, source=source)
        workflow.check_inputs(Codec(workflow.namespace).decode(created.inputs))
        if files != "keep" and any(name.startswith(("parcel", "files ")) for name in state.notes):
            from atomic.control.files import require_changes

            await require_changes(state, folder or Path(created.cwd), host.services, files == "restore")
        if source:
            log.append(RunNoted(time.time(), "source", source))
        for stage in stages_to_resume(state) if request.message else ():
            log.append(steering(stage, str(request.message), "next_turn", self.actor))
        action = "resume" if state.work.banked or state.work.since else "start"
        change = self._taking_up(workflow, action, layered(request.budget, state.chosen))
        change.moved_to = (host.project, str(folder)) if folder else None
        log.append(change)
        await log.flushed()
        host.host(log, workflow, self.session, await lineage_of(log))
        return Outcome("resume", state.run_id, "running", f"Run {state.run_id[:8]} is running.", "running")

    def _check_resumable(self, state: RunState, request: Resume, *, moving: bool) -> None:
        run_id, run = state.run_id, f"Run {state.run_id[:8]}"
        if state.final:
            raise WorkflowRunNotResumableError(f"{run} has ended: it is {state.status}.", run_id)
        if state.created.project != self.host.project and not moving:
            raise WorkflowRunOwnershipError(
                f"{run} belongs to {state.created.project}. Resume it there, move it here with `--cwd .`, "
                f"or start a copy here with: atomic fork {run_id[:8]}",
                run_id,
            )
        if request.step:
            raise WorkflowStageResumeUnsupportedError(
                f"No process has {run.lower()}, so it resumes as a whole.", run_id
            )
        if pair := finished_after(state, state.retry):
            failed, later = (node.start.name for node in pair)
            raise WorkflowRunNotResumableError(
                f"{run} cannot try step {failed!r} again, because step {later!r} has since acted on its failure.\n"
                f"Start over from there with: atomic fork {run_id[:8]} --from {state.node_id(pair[0])}",
                run_id,
            )

    async def interrupted(self) -> list[str]:
        """The ids of this project's runs that lost their process in mid-work."""
        listings = await in_thread(self.host.store.list_runs, self.host.project, ["running"], 1000)
        return [listing.run_id for listing in listings if not listing.owner]

    def attach(self) -> None:
        super().attach()
        self.host.on_released.append(self._continue_when_clear)

    def _continue_when_clear(self, hosted: Hosted) -> None:
        """A block with a known end, such as a rate limit, is tried again then, unless someone has acted meanwhile."""
        state = hosted.log.state
        run_id, blocked, until, session = state.run_id, state.last, state.last.until, hosted.session

        async def later(until: float) -> None:
            await trio.sleep(max(0, until - time.time()))
            with contextlib.suppress(Elsewhere):
                async with self.host.claiming(run_id) as held:
                    if not isinstance(held, Hosted) and held.state.last == blocked:
                        await self.acting_as("program", session=session)._take_up(held, Resume())

        if state.status == "blocked" and until and not self.host.closed:
            self.host.supervisor.start(lambda: later(until))
