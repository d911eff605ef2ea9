"""The context: everything durable that a workflow's body can do."""

import datetime
import functools
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, Unpack, overload

from atomic.actors.branch import PLACE, Branch, Frame, cleanup_shielded, current_branch, current_step
from atomic.actors.gate import Expiring, Timer
from atomic.actors.mailbox import Message as IntercomMessage
from atomic.actors.mailbox import Receive
from atomic.actors.parts import RunParts
from atomic.actors.step import ResultSource
from atomic.actors.steps import Steps, value_of
from atomic.authoring.awaiting import must_be_awaited, must_be_entered
from atomic.authoring.definition import Workflow
from atomic.authoring.gates import Gates
from atomic.authoring.groups import Ending, Group, own_branch, time_limit
from atomic.authoring.nesting import Exit, ExitStatus, WorkflowCalls
from atomic.authoring.options import FailureMode, PathLike, ShellOptions, StageOptions, ToolOptions, seconds, whole
from atomic.authoring.results import Outcome, ShellResult, StageResult
from atomic.authoring.tools import Tools, asked_of
from atomic.fork.fingerprints import Fingerprints
from atomic.journal.codec import LenientCodec
from atomic.journal.events import Logged, ModelsListed
from atomic.journal.replay import digest
from atomic.values.budget import Budget
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, from_json
from atomic.values.secrets import error_text
from atomic.values.storable import branches_of, check_expansion

if TYPE_CHECKING:
    from atomic.agent.conversation import TranscriptEntry
    from atomic.authoring.stages import Stage
    from atomic.values.messages import Message
    from atomic.workspace.worktrees import Worktree

T = TypeVar("T")
Item = TypeVar("Item")
Raise = Literal["raise"]
Return = Literal["return"]


class Task:
    """One link of `ctx.chain`, with the arguments of `ctx.task`."""

    def __init__(self, name: str, prompt: str, *, schema: Any = None, **options: Unpack[StageOptions]) -> None:
        self.name, self.prompt, self.schema, self.options = name, prompt, schema, options


class SharedByContexts:
    """What the contexts of one run have in common: that of its own workflow, and those of the nested ones."""

    def __init__(self, parts: RunParts, deps: object, source: ResultSource | None) -> None:
        self.parts = parts
        self.deps = deps
        self.source = source
        self.steps = Steps(parts, source)
        self.fingerprints = Fingerprints()
        self.fingerprints.deps = deps
        watch_writing = functools.partial(parts.services.before_writing, parts)
        self.tools = Tools(
            self.steps, parts.recorder, parts.lifecycle, parts.services, self.fingerprints, watch_writing
        )
        self.workflows = WorkflowCalls(parts, self.steps, self.tools, self.fingerprints, source)
        self.gates = Gates(self.steps, parts.recorder, parts.lifecycle, parts.calls, parts.widgets)
        self.models = parts.recorder.state.models
        self.finished_stages: dict[str, int] = {}
        """For each name, the latest stage that the body has seen finish. That is the same on replay."""

    def make_context(self, frame: Frame, workflow: Workflow[Any], inputs: dict[str, Any]) -> "Context":
        """Return the context for one call of a workflow."""
        return Context(self, frame, workflow, inputs)


class Context:
    """The body runs again on resume, and each call here then returns what it returned the first time."""

    _fingerprinted_by_inputs = True

    def __init__(self, shared: SharedByContexts, frame: Frame, workflow: Workflow[Any], inputs: dict[str, Any]) -> None:
        self._shared = shared
        self._steps = shared.steps
        self._recorder = shared.parts.recorder
        self._services = shared.parts.services
        self._calls = shared.parts.calls
        self._arguments = LenientCodec(workflow.namespace, never=shared.deps)
        created = self._recorder.state.created
        self.inputs = inputs
        self.cwd = Path(frame.cwd)
        self.run_id = created.run_id
        self.agent = created.agent or workflow.agent or self._services.settings.get("defaultAgent", str, None)
        """The external agent of stages that name none. `None` is Atomic's own."""
        self.deps: Any = shared.deps
        """The host program's own object. It is never stored."""
        self.ui = shared.gates

    @property
    def models(self) -> list[str]:
        """The models that had a key when the run first looked, as `provider/id`, with the default first."""
        shared = self._shared
        if shared.models is None:
            shared.models = tuple(model.full_id for model in self._services.catalog.available())
            self._recorder.record(ModelsListed(self._recorder.clock(), shared.models))
        return list(shared.models)

    # Tool nodes.

    @overload
    async def tool(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        *args: object,
        failure_mode: Raise = ...,
        **options: Unpack[ToolOptions],
    ) -> T: ...
    @overload
    async def tool(
        self, name: str, fn: Callable[..., T], *args: object, failure_mode: Raise = ..., **options: Unpack[ToolOptions]
    ) -> T: ...
    @overload
    async def tool(
        self,
        name: str,
        fn: Callable[..., Awaitable[T]],
        *args: object,
        failure_mode: Return,
        **options: Unpack[ToolOptions],
    ) -> Outcome[T]: ...
    @overload
    async def tool(
        self, name: str, fn: Callable[..., T], *args: object, failure_mode: Return, **options: Unpack[ToolOptions]
    ) -> Outcome[T]: ...
    @must_be_awaited
    async def tool(
        self,
        name: str,
        fn: Callable[..., Any],
        *args: object,
        failure_mode: FailureMode = "raise",
        **options: Unpack[ToolOptions],
    ) -> Any:
        """Calls `fn(*args)` once and records its result. A sync function runs in a thread."""
        return await self._shared.tools.call(name, asked_of(fn, args, self._arguments), fn, args, failure_mode, options)

    @overload
    async def shell(
        self,
        name: str,
        command: str | Sequence[PathLike],
        *,
        failure_mode: Raise = ...,
        **options: Unpack[ShellOptions],
    ) -> ShellResult: ...
    @overload
    async def shell(
        self, name: str, command: str | Sequence[PathLike], *, failure_mode: Return, **options: Unpack[ShellOptions]
    ) -> Outcome[ShellResult]: ...
    @must_be_awaited
    async def shell(
        self,
        name: str,
        command: str | Sequence[PathLike],
        *,
        failure_mode: FailureMode = "raise",
        **options: Unpack[ShellOptions],
    ) -> Any:
        """Runs a list directly, or a string in the shell. Raises `ShellFailed` unless `check` is false."""
        return await self._shared.tools.shell(name, command, self.cwd, failure_mode, options)

    @must_be_awaited
    async def worktree(
        self, name: str, *, repo: PathLike | None = None, base: str | None = None, branch: str | None = None
    ) -> "Worktree":
        """A git worktree to pass as `cwd`. It lasts until the run is deleted."""
        from atomic.actors.worktrees import open_worktree

        async def make(base: str | None, branch: str | None) -> "Worktree":
            unique = f"{name}-{current_step().idempotency_key[-6:]}"
            return await open_worktree(
                self._recorder, self._services, unique, self.cwd / (repo or ""), base=base, branch=branch
            )

        return await self.tool(name, make, base, branch)

    # Agents.

    @overload
    async def task(
        self, name: str, prompt: str, *, schema: type[T], **options: Unpack[StageOptions]
    ) -> StageResult[T]: ...
    @overload
    async def task(
        self, name: str, prompt: str, *, schema: Any = None, **options: Unpack[StageOptions]
    ) -> StageResult[Any]: ...
    @must_be_awaited
    async def task(
        self, name: str, prompt: str, *, schema: Any = None, **options: Unpack[StageOptions]
    ) -> StageResult[Any]:
        """One agent stage, run to its end."""
        return await self._stage(name, schema, options).prompt(prompt)

    @must_be_entered
    def stage(
        self, name: str, *, schema: Any = None, **options: Unpack[StageOptions]
    ) -> AbstractAsyncContextManager["Stage[Any]"]:
        """A conversation that takes several prompts."""
        return self._stage(name, schema, options).opened()

    def _stage(self, name: str, schema: Any, options: StageOptions) -> "Stage[Any]":
        from atomic.authoring.stages import Stage

        shared = self._shared
        return Stage(
            shared.parts,
            shared.steps,
            shared.fingerprints,
            shared.finished_stages,
            name=name,
            cwd=self.cwd,
            agent=self.agent,
            schema=schema,
            options=options,
        )

    @must_be_awaited
    async def chain(self, tasks: Iterable[Task]) -> list[StageResult[Any]]:
        """Runs tasks in order. Each sees the result before it."""
        results: list[StageResult[Any]] = []
        for task in tasks:
            options: StageOptions = {"previous": results[-1], **task.options} if results else task.options
            results.append(await self.task(task.name, task.prompt, schema=task.schema, **options))
        return results

    # Branches.

    @overload
    async def map(
        self,
        fn: Callable[[Item], Awaitable[T]],
        items: Iterable[Item],
        concurrency: int = ...,
        *,
        key: Callable[[Item], object] | None = ...,
        fail_fast: bool = ...,
        failure_mode: Raise = ...,
    ) -> list[T]: ...
    @overload
    async def map(
        self,
        fn: Callable[[Item], Awaitable[T]],
        items: Iterable[Item],
        concurrency: int = ...,
        *,
        key: Callable[[Item], object] | None = ...,
        fail_fast: bool = ...,
        failure_mode: Return,
    ) -> list[Outcome[T]]: ...
    @must_be_awaited
    async def map(
        self,
        fn: Callable[[Item], Awaitable[Any]],
        items: Iterable[Item],
        concurrency: int = 4,
        *,
        key: Callable[[Item], object] | None = None,
        fail_fast: bool = True,
        failure_mode: FailureMode = "raise",
    ) -> list[Any]:
        """Calls `fn` on each item in a branch of its own, and returns the results in the items' order."""
        if key is None and isinstance(items, set | frozenset):
            raise InvalidInput("A set has another order in every process, so replay could not follow. Sort it first.")
        listed = branches_of(items)
        keys = range(len(listed)) if key is None else self._keys(map(key, listed))
        outcomes = check(failure_mode, FailureMode, "failure_mode") == "return"
        limit = whole(concurrency, "concurrency", 1)
        group = self._group(fn, listed, keys, limit, "first_failure" if fail_fast and not outcomes else "all")
        await group.run()
        errors = {index: error for index, error in sorted(group.errors.items()) if isinstance(error, Exception)}
        if outcomes:
            return [Outcome(i not in errors, group.results.get(i), errors.get(i)) for i in range(len(listed))]
        if errors:
            raise ExceptionGroup(f"{len(errors)} of {len(listed)} branches failed", list(errors.values()))
        return [group.results[index] for index in range(len(listed))]

    def _group(
        self,
        fn: Callable[[Any], Awaitable[Any]],
        items: Sequence[Any],
        keys: Sequence[object],
        concurrency: int,
        ends_at: Ending,
    ) -> Group:
        parts = self._shared.parts
        return Group(
            self._steps,
            parts.turns,
            parts.activity,
            parts.calls,
            function=fn,
            items=items,
            keys=keys,
            concurrency=concurrency,
            ends_at=ends_at,
        )

    def _keys(self, keys: Iterable[object]) -> list[Json]:
        encoded = [self._arguments.encode(key) for key in keys]
        for repeated, count in Counter(map(repr, encoded)).most_common(1):
            if count > 1:
                raise InvalidInput(f"{count} items of ctx.map have the key {repeated}. Each needs its own.")
        return encoded

    @overload
    async def parallel(
        self,
        fns: Iterable[Callable[[], Awaitable[T]]],
        concurrency: int = ...,
        *,
        fail_fast: bool = ...,
        failure_mode: Raise = ...,
    ) -> list[T]: ...
    @overload
    async def parallel(
        self,
        fns: Iterable[Callable[[], Awaitable[T]]],
        concurrency: int = ...,
        *,
        fail_fast: bool = ...,
        failure_mode: Return,
    ) -> list[Outcome[T]]: ...
    @must_be_awaited
    async def parallel(
        self, fns: Iterable[Callable[[], Awaitable[Any]]], concurrency: int = 4, **options: Any
    ) -> list[Any]:
        """`map` over async functions that take no arguments."""
        return await self.map(_call, _functions(fns), concurrency, **options)  # type: ignore[no-any-return]

    @must_be_awaited
    async def race(self, fns: Iterable[Callable[[], Awaitable[T]]]) -> T:
        """The result, or the error, of the first to end. The others are cancelled."""
        if not (listed := _functions(fns)):
            raise InvalidInput("ctx.race needs at least one function.")
        group = self._group(_call, listed, range(len(listed)), len(listed), "first")
        await group.run()
        assert group.decider is not None
        return group.results[group.decider]  # type: ignore[no-any-return]

    def branch(self, key: object) -> AbstractContextManager[None]:
        """Lets a task in the author's own nursery take steps. The key must be the same on resume."""
        return own_branch(self._arguments.encode(key))

    @must_be_entered
    def timeout(self, seconds_: float, /) -> AbstractAsyncContextManager[None]:
        """Cancels the block and raises `StepTimeout`, a `TimeoutError`. Time spent paused does not count."""
        limit = seconds(seconds_, "ctx.timeout")
        parts = self._shared.parts

        def make_wait(branch: Branch) -> Expiring:
            return Expiring(branch, parts.recorder, parts.lifecycle, limit, "The block did not finish")

        return time_limit(self._steps, parts.turns, parts.activity, limit, make_wait)

    @must_be_awaited
    async def workflow(
        self,
        child: Workflow[T],
        inputs: Mapping[str, object] | None = None,
        *,
        name: str | None = None,
        cwd: PathLike | None = None,
        budget: Budget | None = None,
    ) -> T:
        """Runs another workflow inside this run. Raises `ChildFailed` or `ChildStopped`."""
        if not isinstance(child, Workflow):
            raise InvalidInput(f"ctx.workflow takes a function decorated with @workflow, not {child!r}.")
        folder = self.cwd / (cwd or "")
        with cleanup_shielded(current_branch("workflow", child.name)):
            result: T = await self._shared.workflows.call_nested(
                child, inputs or {}, self._shared.make_context, name=name or child.name, cwd=folder, budget=budget
            )
        return result

    # Time, chance and endings.

    @must_be_awaited
    async def sleep(self, seconds_: float, /) -> None:
        """A wait that needs no process, and that a resume does not start over."""
        length = seconds(seconds_, "ctx.sleep")
        branch = current_branch("timer", "sleep")
        node = await self._steps.perform(
            branch, branch.key("timer", "sleep"), None, lambda: Timer(branch, self._recorder, length)
        )
        value_of(node, branch.frame.codec)

    @must_be_awaited
    async def receive(self, name: str, *, timeout: float | None = None) -> IntercomMessage:
        """The next message sent to `workflow:RUN/name`. The wait needs no process, and may raise `StepTimeout`."""
        limit = None if timeout is None else seconds(timeout, "timeout")
        if not check(name, str, "The name of ctx.receive"):
            raise InvalidInput("ctx.receive needs a name, to which messages are sent.")
        branch = current_branch("gate", name)
        key = branch.key("gate", name)
        node = await self._steps.perform(
            branch, key, "a message", lambda: Receive(branch, self._recorder, self._shared.parts.lifecycle, name, limit)
        )
        return from_json(value_of(node, branch.frame.codec), IntercomMessage)

    @must_be_awaited
    async def now(self) -> datetime.datetime:
        """In UTC."""
        return datetime.datetime.fromtimestamp(await self._record_value("now", self._recorder.clock), datetime.UTC)

    @must_be_awaited
    async def uuid(self) -> uuid.UUID:
        return uuid.UUID(await self._record_value("uuid", lambda: str(uuid.uuid4())))

    async def _record_value(self, name: str, make: Callable[[], Json]) -> Json:
        branch = current_branch("note", name)
        return await self._steps.record_value(branch, branch.key("note", name), make)

    def exit(self, status: ExitStatus = "completed", *, reason: str | None = None, outputs: object = None) -> NoReturn:
        """Ends the workflow for good."""
        current_branch("exit", status)
        raise Exit(check(status, ExitStatus, "The status of ctx.exit"), reason, outputs)

    def log(self, text: object) -> None:
        """A line for the run's progress and status. Replay does not repeat it."""
        check_expansion(text)
        place = PLACE.get()
        line = error_text(str(text))
        key = digest(place.key("log", digest(line)) if isinstance(place, Branch) else str(uuid.uuid4()))
        if key not in self._recorder.state.logs:
            self._recorder.record_from_any_thread(Logged(self._recorder.clock(), key, line))

    def transcript(self, stage: "str | StageResult[Any]") -> "list[TranscriptEntry]":
        """A finished stage's conversation, as text."""
        from atomic.agent.conversation import transcript

        return transcript(self._history(stage))

    def messages(self, stage: "str | StageResult[Any]") -> "list[Message]":
        """A finished stage's messages, whole."""
        from atomic.agent.conversation import Conversation

        return list(Conversation(self._history(stage)).branch.messages)

    def _history(self, stage: "str | StageResult[Any]") -> list[bytes]:
        from atomic.authoring.stages import finished_stage

        node = finished_stage(self._recorder.state, self._shared.finished_stages, stage)
        return self._recorder.log.store.read(self.run_id, node.index)


def _functions(fns: Iterable[T]) -> list[T]:
    listed = list(fns)
    for each in listed:
        if not callable(each):
            raise InvalidInput(
                f"Expected functions that are not yet called, such as `lambda: ctx.task(…)`. Got {each!r}."
            )
    return listed


async def _call(function: Callable[[], Awaitable[T]]) -> T:
    return await function()
