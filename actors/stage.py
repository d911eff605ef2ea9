"""A stage: one agent's conversation, and the prompts that a workflow gives it.

Pausing closes the agent, with every process that it started. Resuming opens it again from the journal, exactly as
after a crash, so there is one way to continue and not two.
"""

import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import TypeAlias, assert_never

import attrs
import trio

from atomic.actors import budgets
from atomic.actors.allowance import Allowance
from atomic.actors.core import Actor, Ask, Watched, lone
from atomic.actors.countdown import Countdown
from atomic.actors.gate import ask_aside
from atomic.actors.journal_writer import in_thread
from atomic.actors.stage_mail import StageMail
from atomic.actors.steering import standing
from atomic.actors.step import Step, Stopping
from atomic.actors.steps import Steps
from atomic.agent.backends import open_agent
from atomic.agent.events import AgentEvent, QueueUpdate
from atomic.agent.protocol import Agent, AgentOptions, Answer, BudgetSpent, Incoming, Prompt
from atomic.agent.toolbox import as_tool, is_wanted
from atomic.journal import mail
from atomic.journal.events import Posted, Spent, StageConfigured, StageSetup, Steered, Warned
from atomic.models.protocol import RequestPhase
from atomic.sandbox.confinement import Sandbox
from atomic.system.folders import run_output_folder
from atomic.values.budget import Budget
from atomic.values.errors import AtomicError, Blocked, StageFailed
from atomic.values.questions import Question
from atomic.values.records import Json, dump
from atomic.values.usage import NO_USAGE, Usage

Quote: TypeAlias = tuple[int, int, int, int]
_LONG = 2048
"""A shorter answer takes less to store again than to look up in the conversation."""


@attrs.define(eq=False)
class Job(Ask[None]):
    """Work on this prompt, for this step."""

    prompt: Prompt
    step: Step
    countdown: Countdown | None = None
    """The prompt's timeout."""
    done: trio.Event = attrs.Factory(trio.Event)
    outcome: Answer | BaseException | None = None
    quote: Quote | None = None
    """Where the conversation has a long answer, as `StepFinished` records it."""


@attrs.frozen
class Drop(Ask[None]):
    """Give up the prompt, and close the agent. With `final`, end the stage."""

    final: bool


@attrs.frozen
class Hold(Ask[None]):
    held: bool
    actor: str | None = None


@attrs.frozen
class Deliver:
    message: Steered | Posted


@attrs.frozen
class Recall(Ask[None]):
    """Take these messages out of the agent's queue."""

    ids: frozenset[str]


@attrs.frozen
class Reach(Ask[Agent | None]):
    """The agent, if it is open."""


StageMessage: TypeAlias = Job | Drop | Hold | Deliver | Recall | Reach


class Stage(Actor[StageMessage]):
    def __init__(self, steps: Steps, index: int, options: AgentOptions, budget: Budget | None) -> None:
        self._steps = steps
        self._options = attrs.evolve(options, tool_limit=steps.state.created.tool_limit)
        self._node = steps.state.nodes[index]
        self._allowance = Allowance(steps, self._node, options, budget)
        self._rows = 0
        self._latest_long = 0, b""
        """An entry of the conversation, after its position."""
        self._changes = Watched(None)
        self._job: Job | None = None
        self._agent: Agent | None = None
        self._mail: StageMail | None = None
        self._session: trio.CancelScope | None = None
        self._held = False
        self._ending = False

    async def run(self) -> None:
        if self._steps.held:
            await self.receive(Hold(True))
        while True:
            await self._changes.until(lambda _: self._ending or (self._job and not self._held))
            if self._ending:
                return
            try:
                with trio.CancelScope() as self._session:
                    await self._serve()
            finally:
                self._session = None
                self._changes.touch()

    async def receive(self, message: StageMessage) -> Agent | None:
        match message:
            case Job():
                self._job = message
            case Drop(final):
                self._job, self._ending = None, final
                await self._close_agent()
            case Hold(held, actor) if held != self._held:
                self._held = held
                if held:
                    await self._close_agent()
                self._steps.mark(self._node.index, "paused" if held else "running", actor)
            case Hold():
                pass
            case Deliver(Steered() as steered) if self._agent:
                self._agent.deliver(_incoming(steered))
            case Deliver(Posted() as letter) if self._agent and self._mail:
                self._mail.offer(letter)
            case Deliver():
                pass  # The agent finds it in the journal when it opens.
            case Recall(ids) if self._agent:
                for kept in [each for each in self._agent.withdraw() if each.id not in ids]:
                    self._agent.deliver(kept)
            case Recall():
                self.show(QueueUpdate((), ()))
            case Reach():
                return self._agent
            case _:
                assert_never(message)
        if self._job and isinstance(message, Job | Hold) and self._session is None:
            self._steps.rest(self._job.step.index, self._held)
        self._changes.touch()
        return None

    async def _close_agent(self) -> None:
        if session := self._session:
            session.cancel()
            await self._changes.until(lambda _: self._session is not session)

    async def _serve(self) -> None:
        """Keeps the agent open from one prompt to the next."""
        try:
            async with self._open() as agent:
                while True:
                    await self._changes.until(lambda _: self._job)
                    assert self._job
                    await self._work(agent, self._job)
        except* (Exception, Stopping) as group:
            problem = lone(group)
        if isinstance(problem, Blocked) and self._job:
            self._steps.mark(self._node.index, "blocked")
            await self._steps.block(problem, self._job.step.index)
            self._steps.mark(self._node.index, "running")
        elif isinstance(problem, AtomicError | Stopping):
            self._finish(problem)
        else:
            self._finish(StageFailed(f"Stage {self._options.name!r} failed: {problem!r}"))

    def _finish(self, outcome: Answer | BaseException) -> None:
        if job := self._job:
            self._job, job.outcome = None, outcome
            job.done.set()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Agent]:
        steps, log = self._steps, self._steps.log
        setup = _setup(self._options)
        if steps.state.stage_setups.get(self._node.index) != setup:
            steps.record(StageConfigured(time.time(), self._node.index, setup))
        await steps.flushed()
        history = await in_thread(log.store.read, log.lease.run_id, self._node.index)
        self._rows = len(history)
        if ("sandbox", "") not in steps.state.warnings and self._options.agent is None:
            await self._warn_if_unconfined()
        share = self._mail = StageMail(log, self._node, mail.group_of(steps.state, self._node), steps.services.clock)
        assert steps.services.stage_mailbox
        given = self._options
        if log.store.location != ":memory:":  # Nothing could ever delete the files of a run that is not stored.
            given = attrs.evolve(given, output_folder=run_output_folder(log.lease.run_id))
        async with (
            steps.services.stage_mailbox(share, given) as (options, mailbox),
            open_agent(options, history, self, steps.services) as agent,
        ):
            await steps.flushed()
            share.connect(agent, mailbox.take)
            for steered in standing(steps.state, self._node):
                agent.deliver(_incoming(steered))
            self._agent = agent
            try:
                yield agent
            finally:
                self._agent = None

    async def _warn_if_unconfined(self) -> None:
        options, services = self._options, self._steps.services
        if not is_wanted("bash", options, services):
            return
        if gap := await in_thread(lambda: Sandbox(services.settings, options.cwd, (), options.sandbox).shortfall):
            self._steps.record(Warned(time.time(), "sandbox", gap))

    async def _work(self, agent: Agent, job: Job) -> None:
        answer = None
        while answer is None:
            try:
                answer = await agent.prompt(job.prompt)
            except* BudgetSpent:
                pass
            if answer is None:
                await self._allowance.enforce(agent, job.step.branch.frame)
        job.quote = self._quote(answer.text)
        self._finish(answer)

    def _quote(self, text: str) -> Quote | None:
        row, entry = self._latest_long
        if len(text) < _LONG or (start := entry.find(written := dump(text))) < 0:
            return None
        return self._node.index, row, start, start + len(written)

    # The agent's host.

    async def record(self, entry: bytes, *, usage: Usage | None = None, model: str | None = None) -> None:
        log, index = self._steps.log, self._node.index
        log.append_entry(index, entry)
        if len(entry) > _LONG:
            self._latest_long = self._rows, entry
        self._rows += 1
        if self._mail:
            self._mail.recorded(entry)
        if usage or (model and model != self._node.model):
            step = self._job.step.index if self._job else index
            self._allowance.charge(Spent(time.time(), step, usage or NO_USAGE, model))
        await self._steps.flushed()
        if usage:
            budgets.warn(self._steps)

    async def admit(self, model: str, *, priced: bool) -> None:
        self._allowance.admit(self._job.step.branch.frame if self._job else None, model, priced=priced)

    def track_request(self, phase: RequestPhase) -> AbstractContextManager[None]:
        if self._job and self._job.countdown:
            return self._job.countdown.track_request(phase)
        return nullcontext()

    def show(self, event: AgentEvent) -> None:
        self._steps.feed.publish((self._node.index, event))

    async def ask(self, key: str, question: Question) -> Json:
        await self._changes.until(lambda _: self._job)
        assert self._job
        step, steps = self._job.step, self._steps
        try:
            return await ask_aside(step, self._options.name, key, question)
        except trio.Cancelled:
            if self._session and not self._session.cancel_called:  # No pause: the agent has stopped asking.
                for gate in steps.state.nodes[step.index].asides:
                    if steps.state.nodes[gate].status == "waiting" and gate not in steps.live:
                        steps.mark(gate, "cancelled")
            raise


def _setup(options: AgentOptions) -> StageSetup:
    return StageSetup(
        cwd=str(options.cwd),
        model=options.model if isinstance(options.model, str) else None,
        fallback_models=tuple(options.fallback_models),
        agent=options.agent,
        system=options.system,
        tools=None if options.tools is None else tuple(options.tools),
        excluded_tools=tuple(options.excluded_tools),
        custom_tools=tuple(as_tool(tool).spec.name for tool in options.custom_tools),
        sandbox=options.sandbox,
        permissions=options.permissions,
        group=options.group,
        secrets=tuple(options.secrets),
    )


def _incoming(steered: Steered) -> Incoming:
    return Incoming(steered.id, steered.text, steered.when, steered.sender)
