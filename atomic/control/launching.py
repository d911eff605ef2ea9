"""Operations that give a run to this process: run and resume."""

import contextlib
import time
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import trio

from atomic.actors.core import ActorGone
from atomic.actors.requests import Outcome, Resume
from atomic.actors.run_control import stages_to_resume, steering
from atomic.actors.writer import DuplicateKey, RunLog, in_thread
from atomic.authoring.definition import Workflow
from atomic.control.base import Operations, RunId
from atomic.control.host import Hosted
from atomic.control.table import Elsewhere, operation
from atomic.control.views import RunView
from atomic.journal.codec import Codec, plain
from atomic.journal.events import RunChanged, RunCreated, RunNoted
from atomic.journal.replay import finished_after
from atomic.journal.state import RunState
from atomic.journal.store import Lease, Owner
from atomic.values.budget import Budget, layered
from atomic.values.checking import check
from atomic.values.errors import (
    AtomicError,
    InvalidInput,
    WorkflowRunNotResumableError,
    WorkflowRunOwnershipError,
    WorkflowStageResumeUnsupportedError,
)
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.control.rehearsal import Rehearsal

Caps = Annotated[Budget | None, "Caps for the whole run. Pass only what the user asked for"]


def _taken(run_id: str, owner: Owner) -> WorkflowRunOwnershipError:
    holder = f"Process {owner.pid} on {owner.host} has run {run_id[:8]}"
    return WorkflowRunOwnershipError(f"{holder}. Follow it with: atomic wait {run_id[:8]}", run_id)


class Launching(Operations):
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
            await self._launch(workflow, created, budget, queue)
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

    def _definition(self, workflow: Workflow[Any] | str, agent: str | None) -> Workflow[Any]:
        if not isinstance(workflow, Workflow):
            return self.host.registry().find(check(workflow, str, "workflow"), self.host.cwd, agent)
        self.host.handed_in.add(workflow)
        return workflow

    def _recorded_definition(self, created: RunCreated) -> Workflow[Any]:
        """The one that the program handed in. Any other is read from its file as it is now."""
        known = self.host.definitions.get((created.name, created.source))
        if known and known in self.host.handed_in:
            return known
        return self.host.registry().recover(created.name, created.source, created.variant)

    def _creation(
        self,
        workflow: Workflow[Any],
        inputs: Mapping[str, object] | None,
        model: str | None,
        agent: str | None,
        label: str | None,
        key: str | None,
    ) -> RunCreated:
        host = self.host
        if model and model != "auto" and not (agent or workflow.agent):
            self._check_model(model)
        if key == "":
            raise InvalidInput("A launch key cannot be empty.")
        encoded = Codec(workflow.namespace).encode(workflow.check_inputs({} if inputs is None else inputs))
        run_id, source = str(uuid.uuid4()), str(workflow.source) if workflow.source else None
        created = RunCreated(time.time(), run_id, workflow.name, host.project, str(host.cwd), encoded, source)
        created.variant, created.model, created.agent = workflow.agent, model, agent
        created.label, created.key = label, key
        created.origin, created.session = self.actor.partition(":")[0], self.session
        return created

    async def _launch(
        self, workflow: Workflow[Any], created: RunCreated, budget: Budget | None, queue: bool, *notes: RunNoted
    ) -> None:
        host = self.host
        first = self._taking_up(workflow, "start", check(budget, Budget | None, "budget") if budget else None)
        host.definitions[workflow.name, created.source] = workflow
        with host.reserving(created.run_id), trio.CancelScope(shield=True):
            host.listen()
            log = RunLog.create(host.writer, Lease(created.run_id, host.owner), created)
            for note in notes:
                log.append(note)
            log.append(RunChanged(first.at, "pending", budget=first.budget, chosen=budget) if queue else first)
            await log.flushed()
            if queue:
                await host.release(log)
            else:
                host.host(log, workflow, self.session)

    def _check_model(self, model: str) -> None:
        try:
            self.host.services.catalog.resolve(model)
        except InvalidInput:
            raise
        except AtomicError:
            return  # A missing key blocks the run at its first stage, which a login then continues.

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

    def _taking_up(self, workflow: Workflow[Any], action: Any, chosen: Budget | None) -> RunChanged:
        defaults = [layer.get("budget", Budget) for layer in self.host.settings.layers]
        return RunChanged(
            time.time(), "running", action, self.actor, layered(chosen, workflow.budget, *defaults), chosen
        )

    @operation(mutates=True)
    async def run(
        self,
        workflow: Annotated[str, "A workflow's name, file.py or file.py:name"],
        inputs: Annotated[dict[str, Json] | None, "The workflow's inputs, by name"] = None,
        *,
        model: Annotated[str | None, "The model of stages that name none"] = None,
        agent: Annotated[str | None, "The external agent of stages that name none"] = None,
        label: Annotated[str | None, "What to call the run in lists"] = None,
        key: Annotated[str | None, "Makes the launch idempotent: the same key gives the same run"] = None,
        budget: Caps = None,
        queue: Annotated[bool, "Leave it pending, for a worker or `resume`"] = False,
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
    ) -> Outcome:
        """Continue a paused, blocked, failed, waiting or crashed run, without repeating finished work."""
        host, request = self.host, Resume(self.actor, stage_id, message, budget)
        run_id = await host.resolve(run_id)
        host.listen()
        while True:
            if self.forwarded and run_id not in host.runs.value:
                raise Elsewhere(run_id, host.owner)  # The asking process is the one to take it up.
            try:
                async with host.claiming(run_id) as held:
                    if not isinstance(held, Hosted):
                        return await self._take_up(held, request)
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

    async def _take_up(self, log: RunLog, request: Resume) -> Outcome:
        host, state = self.host, log.state
        self._check_resumable(state, request)
        created = state.created
        workflow = self._recorded_definition(created)
        workflow.check_inputs(Codec(workflow.namespace).decode(created.inputs))
        for stage in stages_to_resume(state) if request.message else ():
            log.append(steering(stage, str(request.message), "next_turn", self.actor))
        action = "resume" if state.work.banked or state.work.since else "start"
        log.append(self._taking_up(workflow, action, layered(request.budget, state.chosen)))
        await log.flushed()
        host.host(log, workflow, self.session)
        return Outcome("resume", state.run_id, "running", f"Run {state.run_id[:8]} is running.", "running")

    def _check_resumable(self, state: RunState, request: Resume) -> None:
        run_id, run = state.run_id, f"Run {state.run_id[:8]}"
        if state.final:
            raise WorkflowRunNotResumableError(f"{run} has ended: it is {state.status}.", run_id)
        if state.created.project != self.host.project:
            raise WorkflowRunOwnershipError(f"{run} belongs to {state.created.project}. Resume it there.", run_id)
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
