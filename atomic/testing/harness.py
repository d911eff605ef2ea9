"""Runs a workflow in a test: scripted replies and answers, a crash where it is wanted, and a virtual clock."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast
from unittest import mock

import attrs
import trio
import trio.testing

from atomic.actors.core import unwrapped
from atomic.agent.backends import open_agent
from atomic.agent.protocol import AgentOptions
from atomic.authoring.definition import Workflow
from atomic.authoring.options import refuse_unknown
from atomic.control.opening import Dependencies, open_runtime
from atomic.control.runtime import Runtime
from atomic.control.views import PendingInput, RunView
from atomic.journal.encoding import decode_events
from atomic.journal.events import StepFinished, StepStarted
from atomic.journal.sqlite import SqliteStore
from atomic.journal.store import EVENTS, Refusal, Store, Write
from atomic.models.protocol import Request
from atomic.testing.model import Script, ScriptedModel
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.messages import UserMessage

_QUIET = 0.002
"""Real seconds without work after which the clock moves on."""


class Scene(TypedDict, total=False):
    replies: Script
    """What the model says, as for `ScriptedModel`."""
    answers: Mapping[str, object]
    """By a gate's name or message, either of which may be a glob. A list has an answer for each time it is asked."""
    messages: Mapping[str, Sequence[str]]
    """What each `ctx.receive` gets, by its name, in order."""
    crash_at: str
    """A step that does its work, whereupon the process dies before the result is recorded."""
    deps: object


class _Mortal:
    """A journal whose process dies as a step finishes: from then on, nothing is written."""

    def __init__(self, store: Store, step: str | None) -> None:
        self._store, self._step = store, step
        self.dead = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def write(self, writes: Sequence[Write], *, sync: bool, wait: bool) -> dict[str, Refusal]:
        for write in writes if self._step else ():
            batch = [body for stream, body in write.rows if stream == EVENTS]
            history = decode_events([*self._store.read(write.lease.run_id), *batch])
            names = [event.name for event in history if type(event) is StepStarted]
            finished = (event for event in history[len(history) - len(batch) :] if type(event) is StepFinished)
            self.dead |= any(names[event.step] == self._step for event in finished)
        if self.dead:
            raise WorkflowRunStorageError("The process has died.")
        return self._store.write(writes, sync=sync, wait=wait)


class Harness:
    """Each call is one process's life: it opens the journal, goes as far as it can, and returns the run.

    Tools and shell steps are real. Every stage, whatever model or agent it names, gets the scripted replies.
    """

    def __init__(self, cwd: str | os.PathLike[str], journal: str | os.PathLike[str]) -> None:
        self.cwd, self.journal = Path(cwd), Path(journal)
        self.requests: list[Request] = []
        """To the model, in the latest call."""
        self.questions: list[PendingInput] = []
        """Asked in the latest call."""
        self.skipped = 0.0
        """Seconds that the virtual clock has jumped."""
        self._workflows: list[Workflow[Any]] = []

    @property
    def prompts(self) -> dict[str, str]:
        """The last thing that each stage was told, in the latest call."""
        told = ((request.label, message) for request in self.requests for message in request.messages)
        return {stage: message.text for stage, message in told if isinstance(message, UserMessage)}

    def run(
        self, workflow: Workflow[Any] | str, inputs: Mapping[str, object] | None = None, **scene: Unpack[Scene]
    ) -> RunView:
        if isinstance(workflow, Workflow):
            self._workflows.insert(0, workflow)
        return self._play(lambda runtime: runtime.start(workflow, inputs), scene)

    def resume(self, run: RunView, **scene: Unpack[Scene]) -> RunView:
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
        **scene: Unpack[Scene],
    ) -> RunView:
        async def launch(runtime: Runtime) -> str:
            return (await runtime.start_fork(run.run_id, inputs, from_step=from_step, retry_failed=retry_failed)).run_id

        return self._play(launch, scene)

    def _play(self, launch: Callable[[Runtime], Awaitable[str]], scene: Scene) -> RunView:
        refuse_unknown(scene, Scene, "The harness")
        model, real_time = ScriptedModel(scene.get("replies", {})), time.time
        self.requests, self.questions = model.requests, []

        def scripted(options: AgentOptions, *rest: Any) -> Any:
            tools = options.tools and [name for name in options.tools if not name.startswith("mcp__")]
            changes: dict[str, Any] = {
                "agent": None,
                "model": model,
                "fallback_models": (),
                "mcp": None,
                "tools": tools,
            }
            return open_agent(attrs.evolve(options, **changes), *rest)

        with (
            mock.patch("atomic.actors.stage.open_agent", scripted, create=True),
            mock.patch("time.time", lambda: real_time() + self.skipped),
            unwrapped(),
        ):
            return trio.run(self._live, launch, model, scripted, scene, clock=trio.testing.MockClock(rate=1))

    async def _live(
        self, launch: Callable[[Runtime], Awaitable[str]], model: ScriptedModel, factory: Any, scene: Scene
    ) -> RunView:
        options: dict[str, Any] = {"cwd": self.cwd, "workflows": self._workflows, "recover": False}
        options |= {"models": [model], "deps": scene.get("deps"), "builtins": {"mcp": False, "extensions": False}}
        options["dependencies"] = Dependencies(open_agent=factory)
        with contextlib.closing(SqliteStore(str(self.journal))) as store:
            journal = _Mortal(store, scene.get("crash_at"))
            async with open_runtime(journal=cast(Store, journal), **options) as runtime:
                runtime.host.listen()
                await trio.testing.wait_all_tasks_blocked()
                idle = _reading()
                run_id = await launch(runtime)
                for name, texts in scene.get("messages", {}).items():
                    for text in [texts] if isinstance(texts, str) else texts:
                        await runtime.send(f"workflow:{run_id}/{name}", text)
                await self._follow(runtime, run_id, scene.get("answers", {}), idle)
                run = await runtime.get_run(run_id)
        if journal.dead:
            async with open_runtime(journal=self.journal, **options) as runtime:
                return await runtime.get_run(run_id)
        if "crash_at" in scene:
            raise AssertionError(
                f"No step named {scene['crash_at']!r} finished, so nothing crashed. It is {run.status}."
            )
        return run

    async def _follow(self, runtime: Runtime, run_id: str, answers: Mapping[str, object], idle: int) -> None:
        """Whenever all is quiet: answers a question, or else moves the clock on, or else lets go of the run."""
        given: Counter[str] = Counter()
        while hosted := runtime.host.runs.value.get(run_id):
            await trio.testing.wait_all_tasks_blocked(_QUIET)
            if trio.testing.active_thread_count() or _reading() > idle or hosted.stopping:
                continue
            run = runtime.host.view(hosted.log.state, runtime.host.owner, nodes=False)
            seen = {question.prompt_id for question in self.questions}
            if question := next((each for each in run.awaiting_input if each.prompt_id not in seen), None):
                self.questions.append(question)
                if (answer := _answer_to(question, answers, given)) is not None:
                    with contextlib.suppress(WorkflowRunStorageError):  # The crash was to be here.
                        await runtime.answer(run_id, answer, prompt_id=question.prompt_id)
            elif run.status == "waiting" and not run.until:
                await runtime.unload(run_id)
            else:
                soonest = trio.lowlevel.current_statistics().seconds_to_next_deadline
                self._skip(run.until - time.time() if run.until else soonest)

    def _skip(self, seconds: float) -> None:
        if 0 < seconds < float("inf"):
            cast(trio.testing.MockClock, trio.lowlevel.current_clock()).jump(seconds)
            self.skipped += seconds


def _reading() -> int:
    """How many tasks wait for a process or a socket, which take real time."""
    statistics: Any = trio.lowlevel.current_statistics().io_statistics
    return int(statistics.tasks_waiting_read if statistics.backend == "epoll" else statistics.tasks_waiting)


def _answer_to(question: PendingInput, answers: Mapping[str, object], given: Counter[str]) -> object:
    for pattern, answer in answers.items():
        if any(text == pattern or fnmatchcase(text, pattern) for text in (question.name, question.message)):
            given[pattern] += 1
            return next(iter(answer[given[pattern] - 1 :]), None) if isinstance(answer, list) else answer
    return None
