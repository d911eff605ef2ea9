"""Runs a workflow in a test: scripted replies and answers, a crash where it is wanted, and a virtual clock."""

import contextlib
import functools
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

import attrs
import trio
import trio.testing

from atomic.actors.core import unwrapped
from atomic.actors.core.supervisor import run_service
from atomic.agent.backends import open_agent
from atomic.agent.protocol import Agent, AgentOptions
from atomic.authoring.definition import Workflow
from atomic.authoring.options import refuse_unknown
from atomic.control.opening import Dependencies, open_runtime
from atomic.control.runtime import Runtime
from atomic.control.views import PendingInput, RunView
from atomic.forge.stand_in import ForgeStandIn, Published
from atomic.forge.values import PullRequestEvent
from atomic.journal.encoding import decode_events
from atomic.journal.events import StepFinished, StepStarted
from atomic.journal.sqlite import SqliteStore
from atomic.journal.store import EVENTS, Refusal, Store, Write
from atomic.models.protocol import Request
from atomic.system.sockets import accept_forever
from atomic.testing.model import Script, ScriptedModel
from atomic.testing.recordings import Recording
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.messages import UserMessage

_QUIET_SECONDS = 0.002
"""The real time without work after which the clock moves on."""
_WAITS_FOR_IO = ("wait_readable", "wait_writable", "wait_kevent")
"""Trio's functions in which every wait for a process, a pipe or a socket ends up."""


class Scene(TypedDict, total=False):
    """What the world does during one call of the harness."""

    replies: Script
    """What the model says, as for `ScriptedModel`. A `recording` also brings its answers and messages."""
    answers: Mapping[str, object]
    """By a gate's name or message, either of which may be a glob. A list has an answer for each time it is asked."""
    messages: Mapping[str, Sequence[str]]
    """What each `ctx.receive` gets, by its name, in order."""
    events: Sequence[PullRequestEvent]
    """What each pull request's `next_event` gets, in order."""
    crash_at: str
    """A step that does its work, whereupon the process dies before the result is recorded."""
    deps: object
    """What the workflow gets as `ctx.deps`."""


class _CrashingStore:
    """A journal whose process dies as a step finishes: from then on, nothing is written."""

    def __init__(self, store: Store, crash_at: str | None) -> None:
        self._store = store
        self._crash_at = crash_at
        self.has_crashed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        if self._crash_at and any(self._crash_at in self._steps_finished_by(write) for write in writes):
            self.has_crashed = True
        if self.has_crashed:
            raise WorkflowRunStorageError("The process has died.")
        return self._store.write(writes, sync=sync, wait=wait)

    def _steps_finished_by(self, write: Write) -> list[str]:
        stored = self._store.read(write.lease.run_id)
        history = decode_events([*stored, *(body for stream, body in write.rows if stream == EVENTS)])
        names = [event.name for event in history if type(event) is StepStarted]
        return [names[event.step] for event in history[len(stored) :] if type(event) is StepFinished]


class Harness:
    """Each call is one process's life: it opens the journal, goes as far as it can, and returns the run.

    Tools and shell steps are real. Every stage, whatever model or agent it names, gets the scripted replies. The
    clock is virtual: whenever no thread or process is at work, it jumps to the next deadline. A stand-in takes the
    forge's place, so nothing is pushed or posted.

    Args:
        cwd: The folder that runs work in.
        journal: The path of a SQLite journal, which is made if it is missing.
    """

    def __init__(self, cwd: str | os.PathLike[str], journal: str | os.PathLike[str]) -> None:
        self.cwd = Path(cwd)
        self.journal = Path(journal)
        self.requests: list[Request] = []
        """The requests that the model got in the latest call."""
        self.questions: list[PendingInput] = []
        """The questions that were asked in the latest call."""
        self.skipped = 0.0
        """Seconds that the virtual clock has jumped."""
        self._workflows: list[Workflow[Any]] = []
        self._forge = ForgeStandIn()

    @property
    def published(self) -> list[Published]:
        """The pull requests, pushes and comments of all calls so far, each with a `kind`, a `number` and a `text`."""
        return self._forge.published

    @property
    def prompts(self) -> dict[str, str]:
        """The last thing that each stage was told, in the latest call."""
        told = ((request.label, message) for request in self.requests for message in request.messages)
        return {stage: message.text for stage, message in told if isinstance(message, UserMessage)}

    def run(
        self, workflow: Workflow[Any] | str, inputs: Mapping[str, object] | None = None, **scene: Unpack[Scene]
    ) -> RunView:
        """Start a workflow, and return its run once it has ended, crashed, or waits for what the scene lacks.

        `scene` has the options of `Scene`. Raises `AssertionError` if `crash_at` names no step that finished, or if
        `replies` is a recording that lacks one of the run's prompts. A recording's inputs are the default.
        """
        if isinstance(workflow, Workflow):
            self._workflows.insert(0, workflow)
        if inputs is None and isinstance(replies := scene.get("replies"), Recording):
            inputs = replies.inputs
        return self._play(lambda runtime: runtime.start(workflow, inputs), scene)

    def resume(self, run: RunView, **scene: Unpack[Scene]) -> RunView:
        """Continue a run in a new scene, and return it as `run` does. Its finished steps are not repeated."""

        async def launch(runtime: Runtime) -> str:
            return (await runtime.resume(run.run_id)).run_id

        return self._play(launch, scene)

    def fork(
        self,
        run: RunView,
        inputs: Mapping[str, object] | None = None,
        *,
        from_step: str | None = None,
        retry_failed: bool = False,
        rerun: bool = False,
        keep_files: bool = False,
        **scene: Unpack[Scene],
    ) -> RunView:
        """Fork a run as `Runtime.fork` does, and return the new run as `run` does."""

        async def launch(runtime: Runtime) -> str:
            fork = await runtime.start_fork(
                run.run_id, inputs, from_step=from_step, retry_failed=retry_failed, rerun=rerun, keep_files=keep_files
            )
            return fork.run_id

        return self._play(launch, scene)

    def _play(self, launch: Callable[[Runtime], Awaitable[str]], scene: Scene) -> RunView:
        refuse_unknown(scene, Scene, "The harness")
        replies = scene.get("replies")
        if not isinstance(replies, Recording):
            return self._play_on_virtual_clock(launch, scene)
        replies.problems.clear()
        run = self._play_on_virtual_clock(launch, Scene(answers=replies.answers, messages=replies.messages) | scene)
        if replies.problems:  # The workflow may have caught the stage's failure.
            raise AssertionError(replies.problems[0])
        return run

    def _play_on_virtual_clock(self, launch: Callable[[Runtime], Awaitable[str]], scene: Scene) -> RunView:
        with unwrapped():
            return trio.run(self._live, launch, scene, clock=trio.testing.MockClock(rate=1))

    def _time_of_day(self) -> float:
        return time.time() + self.skipped

    async def _live(self, launch: Callable[[Runtime], Awaitable[str]], scene: Scene) -> RunView:
        model = ScriptedModel(scene.get("replies", {}))
        self.requests = model.requests
        self.questions = []
        self._forge.set_events(scene.get("events", ()))
        open_with_scene = functools.partial(
            open_runtime,
            recover=False,
            cwd=self.cwd,
            workflows=self._workflows,
            models=[model],
            deps=scene.get("deps"),
            builtins={"mcp": False, "extensions": False},
            dependencies=Dependencies(
                self._time_of_day,
                functools.partial(_open_scripted_agent, model),
                forge_stand_in=self._forge,
                notifies=False,
            ),
        )
        with contextlib.closing(SqliteStore(str(self.journal))) as store:
            journal = _CrashingStore(store, scene.get("crash_at"))
            async with open_with_scene(journal=cast(Store, journal)) as runtime:
                run_id = await launch(runtime)
                for name, texts in scene.get("messages", {}).items():
                    for text in [texts] if isinstance(texts, str) else texts:
                        await runtime.send(f"workflow:{run_id}/{name}", text)
                await self._drive(runtime, run_id, scene.get("answers", {}))
                run = await runtime.get_run(run_id)
        if journal.has_crashed:
            async with open_with_scene(journal=self.journal) as runtime:
                return await runtime.get_run(run_id)
        if "crash_at" in scene:
            raise AssertionError(
                f"No step named {scene['crash_at']!r} finished, so nothing crashed. It is {run.status}."
            )
        return run

    async def _drive(self, runtime: Runtime, run_id: str, answers: Mapping[str, object]) -> None:
        """Whenever all is quiet, answer a question, or else move the clock on, or else let go of the run."""
        host = runtime.host
        times_asked: Counter[str] = Counter()
        while hosted := host.runs.value.get(run_id):
            await trio.testing.wait_all_tasks_blocked(_QUIET_SECONDS)
            if hosted.stopping or _is_real_work_going_on():
                continue
            run = host.view(hosted.log.state, host.owner, nodes=False)
            seen = {question.prompt_id for question in self.questions}
            unseen = [question for question in run.awaiting_input if question.prompt_id not in seen]
            if unseen:
                self.questions.append(unseen[0])
                answer = _answer_to(unseen[0], answers, times_asked)
                if answer is not None:
                    with contextlib.suppress(WorkflowRunStorageError):  # The crash was to be here.
                        await runtime.answer(run_id, answer, prompt_id=unseen[0].prompt_id)
            elif run.until:
                self._skip(run.until - self._time_of_day())
            elif run.status == "waiting":
                await runtime.unload(run_id)
            else:
                self._skip(trio.lowlevel.current_statistics().seconds_to_next_deadline)

    def _skip(self, seconds: float) -> None:
        if 0 < seconds < float("inf"):
            cast(trio.testing.MockClock, trio.lowlevel.current_clock()).jump(seconds)
            self.skipped += seconds


def _open_scripted_agent(
    model: ScriptedModel, options: AgentOptions, *rest: Any
) -> contextlib.AbstractAsyncContextManager[Agent]:
    """Open Atomic's own agent on the scripted model, without MCP, whatever the stage asks for."""
    tools = options.tools
    if tools:
        tools = [name for name in tools if not name.startswith("mcp__")]
    return open_agent(attrs.evolve(options, agent=None, model=model, fallback_models=(), mcp=None, tools=tools), *rest)


def _is_real_work_going_on() -> bool:
    """Return whether a thread is at work or a task waits for a process or a socket. Those take real time."""
    root = trio.lowlevel.current_root_task()
    return bool(trio.testing.active_thread_count() or (root and _waits_for_io(root)))


def _waits_for_io(task: trio.lowlevel.Task) -> bool:
    """Return whether the task or one below it waits for I/O. Services and listeners do not count: they always do."""
    calls = [frame.f_code for frame, _line in task.iter_await_frames()]
    if run_service.__code__ in calls or accept_forever.__code__ in calls:
        return False
    is_trios_own = task.name.startswith("<")
    if not is_trios_own and any(call.co_name in _WAITS_FOR_IO for call in calls):
        return True
    return any(_waits_for_io(child) for nursery in task.child_nurseries for child in nursery.child_tasks)


def _answer_to(question: PendingInput, answers: Mapping[str, object], times_asked: Counter[str]) -> object:
    """Return the scene's answer to a question, or `None` if it has none, or none left."""
    for pattern, answer in answers.items():
        if any(text == pattern or fnmatchcase(text, pattern) for text in (question.name, question.message)):
            turn = times_asked[pattern]
            times_asked[pattern] += 1
            if not isinstance(answer, list):
                return answer
            return answer[turn] if turn < len(answer) else None
    return None
