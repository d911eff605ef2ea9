"""The actor of a stage: one agent's conversation, and the prompts that a workflow gives it.

Pausing closes the agent, with every process that it started. Resuming opens it again from the journal, exactly as
after a crash, so there is one way to continue and not two.
"""

import enum
import functools
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, nullcontext
from typing import assert_never

import attrs
import trio

from atomic.actors.activity import Activity
from atomic.actors.allowance import Allowance
from atomic.actors.background import act_on_task, list_tasks
from atomic.actors.confinement import RunConfinement, network_in_run
from atomic.actors.core import Actor, Later, Watched, lone
from atomic.actors.journal_writer import in_thread
from atomic.actors.lifecycle import Stopping
from atomic.actors.open_stages import CloseAgent, Deliver, PauseStage, PromptJob, Recall, ResumeStage, StageMessage
from atomic.actors.recorder import RunRecorder
from atomic.actors.requests import ActOnTask, ListTasks, SwitchModel
from atomic.actors.stage_files import StageFiles
from atomic.actors.stage_mail import StageMail
from atomic.actors.steering import standing
from atomic.actors.step import AskPerson
from atomic.agent.choice import name_in_options
from atomic.agent.entries import ModelChanged, encode, locate_text
from atomic.agent.events import AgentEvent, QueueUpdate
from atomic.agent.native import NativeAgent
from atomic.agent.protocol import Agent, AgentOptions, Answer, BudgetSpent, Incoming
from atomic.agent.services import Services
from atomic.agent.toolbox import as_tool, is_wanted
from atomic.journal import mail
from atomic.journal.events import Posted, Spent, StageConfigured, StageSetup, Steered
from atomic.journal.state import Node
from atomic.journal.step_data import Quote
from atomic.models.protocol import Request, RequestPhase, Reservation
from atomic.system.folders import run_output_folder
from atomic.values.errors import AtomicError, Blocked, InvalidInput, StageFailed, WorkflowRunControlError
from atomic.values.questions import Question
from atomic.values.records import Json
from atomic.values.usage import NO_USAGE, Usage

_QUOTED_FROM = 2048
"""The length from which an answer is stored only in the conversation. A shorter one costs less to store twice."""


class _StagePhase(enum.Enum):
    ACTIVE = "active"
    """It works on each prompt that it is given, and keeps its agent open between them."""
    PAUSED = "paused"
    """Its agent is closed or closing. It keeps its prompt."""
    ENDING = "ending"
    """It ends as soon as its agent has closed."""


class StageActor(Actor[StageMessage]):
    """Opens an agent, gives it prompts, and records its conversation. It is also that agent's owner."""

    def __init__(
        self,
        node: Node,
        options: AgentOptions,
        *,
        recorder: RunRecorder,
        activity: Activity,
        allowance: Allowance,
        files: StageFiles,
        services: Services,
        ask_person: AskPerson,
        show: Callable[[int, AgentEvent], None],
    ) -> None:
        self._node = node
        created = recorder.state.created
        network = network_in_run(created.trigger, services.settings, options.sandbox, options.network)
        self._options = attrs.evolve(options, tool_limit=created.tool_limit, network=network)
        self._recorder = recorder
        self._activity = activity
        self._allowance = allowance
        self._files = files
        self._services = services
        self._ask_person = ask_person
        self._show = show
        self._phase = _StagePhase.ACTIVE
        self._paused_by: str | None = None
        self._job: PromptJob | None = None
        self._session: trio.CancelScope | None = None
        """Covers the agent from when it begins to open until it has closed."""
        self._changes = Watched(None)
        """Announces a change to the phase, the job or the session."""
        self._agent: Agent | None = None
        self._mail: StageMail | None = None
        self._entry_count = 0
        self._latest_long_entry: tuple[int, bytes] | None = None
        """The position and the bytes of the latest entry that is long enough to hold a quoted answer."""

    async def run(self) -> None:
        while True:
            await self._changes.until(lambda _: self._phase is _StagePhase.ENDING or self._has_work())
            if self._phase is _StagePhase.ENDING:
                return
            await self._run_session()

    def _has_work(self) -> bool:
        return self._phase is _StagePhase.ACTIVE and self._job is not None

    # Messages.

    async def receive(self, message: StageMessage) -> object:
        reply: object = None
        match message:
            case PromptJob():
                self._job = message
                if self._phase is _StagePhase.PAUSED and self._session is None:
                    self._activity.set_waiting(message.step)
            case CloseAgent(end_stage):
                self._job = None
                if end_stage:
                    self._phase = _StagePhase.ENDING
                reply = self._close_agent()
            case PauseStage(actor):
                reply = self._pause(actor)
            case ResumeStage(actor):
                self._resume(actor)
            case Deliver():
                self._deliver(message.message)
            case Recall(ids):
                self._recall(ids)
            case ListTasks():
                reply = list_tasks(self._agent, message.task_id)
            case ActOnTask():
                reply = Later(functools.partial(act_on_task, self._agent, message.task_id, message.line))
            case SwitchModel():
                reply = Later(functools.partial(self._switch_model, message.model))
            case _:
                assert_never(message)
        self._changes.touch()
        return reply

    def _close_agent(self) -> Later | None:
        """Begin to close the agent, and return the wait for that. Return `None` if it is closed already."""
        session = self._session
        if session is None:
            return None
        session.cancel()
        return Later(lambda: self._changes.until(lambda _: self._session is not session))

    def _pause(self, actor: str | None) -> Later | None:
        """Close the agent for a pause. The stage is recorded as paused once the agent has closed."""
        if self._phase is _StagePhase.ACTIVE:
            self._phase = _StagePhase.PAUSED
            self._paused_by = actor
            if self._session is None:
                self._record_pause()
        return self._close_agent()

    def _record_pause(self) -> None:
        self._recorder.mark(self._node.index, "paused", self._paused_by)
        if self._job:
            self._activity.set_waiting(self._job.step)

    def _resume(self, actor: str | None) -> None:
        if self._phase is _StagePhase.PAUSED:
            self._phase = _StagePhase.ACTIVE
            self._recorder.mark(self._node.index, "running", actor)
            if self._job:
                self._activity.set_working(self._job.step)

    def _deliver(self, message: Steered | Posted) -> None:
        if self._agent is None or self._mail is None:
            return
        if isinstance(message, Steered):
            self._agent.deliver(_incoming(message))
        else:
            self._mail.offer(message)

    def _recall(self, ids: frozenset[str]) -> None:
        if self._agent is None:
            self.show(QueueUpdate((), ()))
            return
        kept = [each for each in self._agent.withdraw() if each.id not in ids]
        for message in kept:
            self._agent.deliver(message)

    async def _switch_model(self, model: str) -> str:
        """Add the change to the conversation: through the agent, or while that is closed, for it to find there."""
        name = self._options.name
        if self._options.agent:
            raise InvalidInput(f"Stage {name!r} uses {self._options.agent}, whose model cannot change in a stage.")
        catalog = self._services.catalog
        if not catalog.is_auto(model):
            catalog.resolve(model)
        await self._changes.until(lambda _: self._agent or self._session is None)
        if isinstance(self._agent, NativeAgent):
            await self._agent.set_model(model)
        else:
            change = ModelChanged(model, instead_of=name_in_options(self._options))
            self._queue_entry(encode(change), None, None)
            await self._recorder.log.flushed()
        return f"Stage {name!r} uses {model} from its next request on."

    # The agent's life.

    async def _run_session(self) -> None:
        """Keep the agent open until it is told to close or it fails."""
        try:
            with trio.CancelScope() as self._session:
                problem = await self._serve()
                await self._handle_problem(problem)
        finally:
            self._session = None
            self._changes.touch()
        if self._phase is _StagePhase.PAUSED:
            self._record_pause()

    async def _serve(self) -> BaseException:
        """Work on one prompt after another, and return the error that ends this."""
        try:
            async with self._open_agent() as agent:
                while True:
                    await self._work(agent, await self._next_job())
        except* (Exception, Stopping) as group:
            problem = lone(group)
        finally:
            await self._files.end_prompt()
        return problem

    async def _next_job(self) -> PromptJob:
        while self._job is None:
            await self._changes.changed()
        return self._job

    async def _handle_problem(self, problem: BaseException) -> None:
        """Wait out a block, after which the agent opens again. Any other problem fails the prompt, and no more."""
        if isinstance(problem, Blocked) and self._job:
            self._recorder.mark(self._node.index, "blocked")
            await self._activity.block(problem, self._job.step)
            self._recorder.mark(self._node.index, "running")
        elif isinstance(problem, AtomicError | Stopping):
            self._finish_job(problem)
        else:
            self._finish_job(StageFailed(f"Stage {self._options.name!r} failed: {problem!r}"))

    def _finish_job(self, outcome: Answer | BaseException) -> None:
        if job := self._job:
            self._job = None
            job.outcome = outcome
            job.done.set()

    @asynccontextmanager
    async def _open_agent(self) -> AsyncIterator[Agent]:
        recorder, services, node = self._recorder, self._services, self._node
        state, log = recorder.state, recorder.log
        setup = _setup_of(self._options)
        if state.stage_setups.get(node.index) != setup:
            recorder.record(StageConfigured(recorder.clock(), node.index, setup))
        await recorder.flushed()
        history = await in_thread(log.store.read, state.run_id, node.index)
        self._entry_count = len(history)
        confinement = RunConfinement(recorder, self._activity, services)
        given = attrs.evolve(self._options, on_refusal=confinement.report)
        if given.agent is None and is_wanted("bash", given, services):
            await confinement.require(given.cwd, given.sandbox, given.network)
        if log.store.location != ":memory:":  # Nothing could ever delete the files of a run that is not stored.
            given = attrs.evolve(given, output_folder=run_output_folder(state.run_id))
        share = self._mail = StageMail(log, node, mail.group_of(state, node), recorder.clock)
        assert services.stage_mailbox
        async with (
            services.stage_mailbox(share, given) as (options, mailbox),
            services.open_agent(options, history, self, services) as agent,
        ):
            await recorder.flushed()
            share.connect(agent, mailbox.take)
            for steered in standing(state, node):
                agent.deliver(_incoming(steered))
            self._agent = agent
            self._changes.touch()
            try:
                yield agent
            finally:
                self._agent = None

    async def _work(self, agent: Agent, job: PromptJob) -> None:
        await self._files.begin_prompt(job.step)
        answer = None
        while answer is None:
            try:
                answer = await agent.prompt(job.prompt)
            except* BudgetSpent:
                pass
            if answer is None:
                await self._allowance.enforce(agent, job.branch.frame)
        await self._files.end_prompt()
        job.quote = self._quote(answer.text)
        if self._job is job:
            self._finish_job(answer)

    def _quote(self, text: str) -> Quote | None:
        """Return where the conversation has this very text, so that the prompt's result need not repeat it."""
        if len(text) < _QUOTED_FROM or self._latest_long_entry is None:
            return None
        row, entry = self._latest_long_entry
        place = locate_text(entry, text)
        if place is None:
            return None
        return Quote(self._node.index, row, *place)

    # What the agent asks of its owner. `atomic.agent.protocol` describes each method.

    async def record(self, entry: bytes, *, usage: Usage | None = None, model: str | None = None) -> None:
        log = self._recorder.log
        try:
            await log.write(lambda: self._queue_entry(entry, usage, model))
        except WorkflowRunControlError:
            raise Stopping from None  # The log has told the run's actor.
        if usage:
            self._allowance.warn_if_nearly_spent()
        await self._files.record_so_far()

    def _queue_entry(self, entry: bytes, usage: Usage | None, model: str | None) -> None:
        recorder, job = self._recorder, self._job
        recorder.log.append_entry(self._node.index, entry)
        if len(entry) > _QUOTED_FROM:
            self._latest_long_entry = (self._entry_count, entry)
        self._entry_count += 1
        if self._mail:
            self._mail.recorded(entry)
        if usage or (model and model != self._node.model):
            step = job.step if job else self._node.index
            self._allowance.charge(Spent(recorder.clock(), step, usage or NO_USAGE, model))

    def reserve(self, model: str, request: Request) -> Reservation:
        frame = self._job.branch.frame if self._job else None
        return self._allowance.reserve(frame, model, request)

    async def admit(self, model: str, *, priced: bool) -> None:
        frame = self._job.branch.frame if self._job else None
        await self._allowance.admit(frame, model, priced=priced)

    def track_request(self, phase: RequestPhase) -> AbstractContextManager[None]:
        return self._job.countdown.track_request(phase) if self._job else nullcontext()

    def using_tool(self, name: str, arguments: Mapping[str, Json]) -> AbstractAsyncContextManager[None]:
        return self._files.using_tool(name, arguments)

    def show(self, event: AgentEvent) -> None:
        self._show(self._node.index, event)

    async def ask(self, key: str, question: Question) -> Json:
        job = await self._next_job()
        try:
            async with self._files.waiting_for_person():
                return await self._ask_person(job.step, job.branch, self._options.name, key, question)
        except trio.Cancelled:
            if self._session and not self._session.cancel_called:  # This is no pause: the agent has stopped asking.
                self._close_unasked_gates(job)
            raise

    def _close_unasked_gates(self, job: PromptJob) -> None:
        nodes = self._recorder.state.nodes
        for gate in nodes[job.step].inner_gates:
            if nodes[gate].status == "waiting" and not self._activity.is_live(gate):
                self._recorder.mark(gate, "cancelled")


def _setup_of(options: AgentOptions) -> StageSetup:
    return StageSetup(
        cwd=str(options.cwd),
        model=options.model if isinstance(options.model, str) else None,
        fallback_models=tuple(options.fallback_models),
        agent=options.agent,
        system=options.system,
        system_prompt=options.system_prompt,
        tools=None if options.tools is None else tuple(options.tools),
        excluded_tools=tuple(options.excluded_tools),
        custom_tools=tuple(as_tool(tool).spec.name for tool in options.custom_tools),
        sandbox=options.sandbox,
        permissions=options.permissions,
        group=options.group,
        secrets=tuple(options.secrets),
        network=tuple(options.network) if isinstance(options.network, Sequence) else options.network,
    )


def _incoming(steered: Steered) -> Incoming:
    return Incoming(steered.id, steered.text, steered.when, steered.sender)
