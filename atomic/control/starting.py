"""What it takes to start a run: its definition, its first record, its budget and its lease."""

import time
import uuid
from collections.abc import Mapping
from typing import Annotated, Any

import trio

from atomic.actors.writer import RunLog
from atomic.authoring.calling import lineage_of
from atomic.authoring.definition import Workflow
from atomic.control.base import Operations
from atomic.control.host import summary_of
from atomic.journal.codec import Codec
from atomic.journal.events import Event, RunChanged, RunCreated, RunNoted
from atomic.journal.state import RunState, fold
from atomic.journal.store import Lease
from atomic.values.budget import Budget, layered
from atomic.values.checking import check
from atomic.values.errors import (
    AtomicError,
    InvalidInput,
)
from atomic.values.records import Json

Inputs = Annotated[dict[str, Json] | None, "The workflow's inputs, by name"]
ModelName = Annotated[str | None, "The model of stages that name none"]
AgentName = Annotated[str | None, "The external agent of stages that name none"]
Label = Annotated[str | None, "What to call the run in lists"]
LaunchKey = Annotated[str | None, "Makes the launch idempotent: the same key gives the same run"]
Queue = Annotated[bool, "Leave it pending, for a worker or `resume`"]
RestoreFiles = Annotated[bool, "Work on the files as the run had them at that point"]
Caps = Annotated[Budget | None, "Caps for the whole run. Pass only what the user asked for"]


class Starting(Operations):
    def _definition(self, workflow: Workflow[Any] | str, agent: str | None) -> Workflow[Any]:
        if not isinstance(workflow, Workflow):
            return self.host.registry().find(check(workflow, str, "workflow"), self.host.cwd, agent)
        self.host.handed_in.add(workflow)
        return workflow

    def _recorded_definition(
        self, state: RunState, agent: str | None = None, source: str | None = None
    ) -> Workflow[Any]:
        """The one that the program handed in. Any other is read from its file as it is now."""
        created = state.created
        known = self.host.definitions.get((created.name, created.source))
        if known and known in self.host.handed_in:
            return known
        source = source or state.notes.get("source", created.source)
        return self.host.registry().recover(created.name, source, agent or created.variant)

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
        if not host.definitions:
            self._report_unknown_settings()
        chosen = agent or workflow.agent or host.settings.get("defaultAgent", str, None)
        if chosen not in (None, "atomic"):
            from atomic.agent.external.table import check_agent

            check_agent(host.settings, str(chosen))
        elif model and model != "auto":
            self._check_model(model)
        if key == "":
            raise InvalidInput("A launch key cannot be empty.")
        encoded = Codec(workflow.namespace).encode(workflow.check_inputs({} if inputs is None else inputs))
        run_id, source = str(uuid.uuid4()), str(workflow.source) if workflow.source else None
        created = RunCreated(time.time(), run_id, workflow.name, host.project, str(host.cwd), encoded, source)
        created.variant, created.model, created.agent = workflow.agent, model, agent
        created.label, created.key = label, key
        created.origin, created.session = self.actor.partition(":")[0], self.session
        created.tool_limit = self.tool_limit
        if workflow.verify:
            workflow.verify(host.services, created)
        return created

    def _report_unknown_settings(self) -> None:
        """Before the first run, because a misspelt `budget` is no cap."""
        for layer in self.host.settings.layers:
            if layer.values:
                from atomic.values.setting_keys import unknown_keys

                for problem in unknown_keys(layer.values):
                    self.host.services.diagnose(layer.source, problem)

    async def _launch(
        self,
        workflow: Workflow[Any],
        created: RunCreated,
        budget: Budget | None,
        queue: bool,
        notes: Mapping[str, Json],
    ) -> None:
        host = self.host
        first = self._taking_up(workflow, "start", check(budget, Budget | None, "budget") if budget else None)
        host.definitions[workflow.name, created.source] = workflow
        history: list[Event] = [created, *(RunNoted(created.at, name, value) for name, value in notes.items())]
        history.append(RunChanged(first.at, "pending", budget=first.budget, chosen=budget) if queue else first)
        with host.reserving(created.run_id), trio.CancelScope(shield=True):
            host.listen()
            log = RunLog.create(host.writer, Lease(created.run_id, host.owner), created)
            for event in history[1:]:
                log.append(event)
            if queue:
                log.release_with_next_commit(*summary_of(fold(history)))
            await log.flushed()
            if not queue:
                host.host(log, workflow, self.session, await lineage_of(log))

    def _check_model(self, model: str) -> None:
        try:
            self.host.services.catalog.resolve(model)
        except InvalidInput:
            raise
        except AtomicError:
            return  # A missing key blocks the run at its first stage, which a login then continues.

    def _taking_up(self, workflow: Workflow[Any], action: Any, chosen: Budget | None) -> RunChanged:
        defaults = [layer.get("budget", Budget) for layer in self.host.settings.layers]
        return RunChanged(
            time.time(), "running", action, self.actor, layered(chosen, workflow.budget, *defaults), chosen
        )
