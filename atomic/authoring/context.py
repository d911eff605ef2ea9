"""The context: everything durable that a workflow's body can do."""

import datetime
import functools
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, Unpack, overload
from uuid import UUID

from atomic.actors.branch import (
    PLACE,
    Branch,
    WorkflowCall,
    branch_of_current_step,
    cleanup_shielded,
    current_branch,
    current_step,
    node_of_current_step,
)
from atomic.actors.gate import Timer
from atomic.actors.mailbox import Message as IntercomMessage
from atomic.actors.mailbox import Receive
from atomic.actors.parts import RunParts
from atomic.actors.step import ResultSource
from atomic.actors.steps import Steps, value_of
from atomic.authoring.awaiting import must_be_awaited, must_be_entered
from atomic.authoring.definition import Workflow
from atomic.authoring.gates import Gates
from atomic.authoring.groups import BranchGroup, Ending, own_branch, time_limit
from atomic.authoring.nesting import Exit, ExitStatus, WorkflowCalls
from atomic.authoring.options import FailureMode, PathLike, ShellOptions, StageOptions, ToolOptions, seconds, whole
from atomic.authoring.results import Outcome, ShellResult, StageResult
from atomic.authoring.tools import Tools, asked_of, place_of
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
    from atomic.delivery.git import GitCalls
    from atomic.delivery.steps import DeliverySteps
    from atomic.values.messages import Message
    from atomic.workspace.worktrees import Worktree

T = TypeVar("T")
Item = TypeVar("Item")
Raise = Literal["raise"]
Return = Literal["return"]


class Task:
    """One stage of `ctx.chain`. It only holds its arguments, which are those of `ctx.task`.

    Args:
        name: The stage's name.
        prompt: What the agent is asked.
        schema: The type of the result's `value`.
        options: The stage's options. Giving `previous` replaces the result of the task before.
    """

    def __init__(self, name: str, prompt: str, *, schema: Any = None, **options: Unpack[StageOptions]) -> None:
        self.name = name
        self.prompt = prompt
        self.schema = schema
        self.options = options


async def _prepare_files(
    parts: RunParts, setup_commands: dict[str, str], steps: Steps, caller: Branch, has_waited: bool
) -> None:
    from atomic.authoring.file_guard import prepare_files  # A run that changes no file never loads it.

    await prepare_files(parts, steps, caller, setup_commands, has_waited=has_waited)


def _delivery_steps(parts: RunParts, tools: Tools, steps: Steps, setup_commands: dict[str, str]) -> "DeliverySteps":
    from atomic.delivery.steps import DeliverySteps  # A workflow that delivers nothing never loads it.

    return DeliverySteps(parts, tools, steps, setup_commands)


class SharedByContexts:
    """What the contexts of one run have in common: that of its own workflow, and those of the nested ones.

    None of its members refers back to it, so a run's memory is freed as it stops, without the garbage collector.
    """

    def __init__(self, parts: RunParts, deps: object, source: ResultSource | None) -> None:
        self.parts = parts
        self.deps = deps
        self.source = source
        self.setup_commands: dict[str, str] = {}
        """The `setup` of each worktree, by its path. None comes from the journal, which may be imported."""
        self.steps = Steps(parts, source, functools.partial(_prepare_files, parts, self.setup_commands))
        state = parts.recorder.state
        self.fingerprints = (source and source.fingerprints) or Fingerprints(deps, lambda: state.folders)
        self.tools = Tools(parts, self.steps, self.fingerprints)
        self.workflows = WorkflowCalls(parts, self.steps, self.tools, self.fingerprints, source)
        self.delivery = functools.partial(_delivery_steps, parts, self.tools, self.steps, self.setup_commands)
        """Returns what takes the steps of checks, commits, merges and reviews."""
        self.gates = Gates(parts, self.steps, self.delivery)
        self.models = parts.recorder.state.models
        self.finished_stages: dict[str, int] = {}
        """For each name, the latest stage that the body has seen finish. That is the same on replay."""

    def make_context(self, frame: WorkflowCall, workflow: Workflow[Any], inputs: dict[str, Any]) -> "Context":
        """Return the context for one call of a workflow."""
        return Context(self, frame, workflow, inputs)


class Context:
    """A workflow's way to reach the world. Atomic passes one to the workflow's function, usually as `ctx`.

    Most of its methods take a *step*: a piece of work whose result is written to the journal before the call returns.

    Replay: on resume the workflow's function runs again from the top. A step that has finished returns its recorded
    result, or raises its recorded error, without doing its work again. The errors that ended the run are the exception,
    and their steps are tried again. A step is recognised by its branch, kind and name and by how many such came before,
    so names may repeat. If it then asks for something else, the run goes on with the code that it last ran on.

    Cancellation: `race`, `timeout` and a failure in `map` cancel steps with Trio's `Cancelled`, and steps that the
    cancelled code starts in `finally` blocks still run. After a quit or a cancel of the whole run no step starts. A
    quit, a block or a failure of the journal never reaches `except Exception`.

    A step raises `NotReplayable` if it is taken inside a tool, under a Trio deadline, or in a task that has no branch.
    A call that is never awaited fails the run, unless it is given up with its `close()`.

    Attributes:
        inputs: The workflow's inputs by name, with their defaults.
        cwd: The folder in which steps work. Relative paths in their options start from it.
        run_id: The id of the run. A nested workflow has that of its parent.
        agent: The external agent of stages that name none. `None` and `atomic` mean Atomic's own.
        deps: The host program's own object, such as a database pool. It is never stored.
        ui: Asks a person: `confirm`, `input`, `select`, `editor`, `review` and `custom`.
    """

    _fingerprinted_by_inputs = True
    """Tells `atomic.fork.code` that a tool which captures the context depends on nothing in it but the inputs."""

    def __init__(
        self, shared: SharedByContexts, frame: WorkflowCall, workflow: Workflow[Any], inputs: dict[str, Any]
    ) -> None:
        self._shared = shared
        self._steps = shared.steps
        self._recorder = shared.parts.recorder
        self._services = shared.parts.services
        self._calls = shared.parts.calls
        self._arguments = LenientCodec(workflow.namespace, never=shared.deps)
        self._stage_names: set[str] | None = None
        """The names that stages have taken, if each needs its own."""
        created = self._recorder.state.created
        self.inputs = inputs
        self.cwd = Path(frame.cwd)
        self.run_id = created.run_id
        self.agent = created.agent or workflow.agent or self._services.settings.get("defaultAgent", str, None)
        self.deps: Any = shared.deps
        self.ui = shared.gates

    @property
    def models(self) -> list[str]:
        """The models that can be used, as `provider/id`, with the default first.

        They are those that had a key when the run first read this. Replay gives the same list.
        """
        shared = self._shared
        if shared.models is None:
            shared.models = tuple(model.full_id for model in self._services.catalog.available())
            self._recorder.record(ModelsListed(self._recorder.clock(), shared.models))
        return list(shared.models)

    @property
    def git(self) -> "GitCalls":
        """The steps that commit, merge and publish the run's work, such as `await ctx.git.commit("Fix the total")`."""
        from atomic.delivery.git import GitCalls  # A workflow that delivers nothing never loads it.

        return GitCalls(self._shared.delivery(), self.cwd, lambda name, cwd: self._new_stage(name, None, {"cwd": cwd}))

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
        """Call `fn(*args)` as a step, and return its result. This is how a workflow does I/O of its own.

        The result comes back as a copy that has been through the journal's encoding, the first time too. Replay returns
        it without calling `fn`. A call that a crash cut off is made again, so one with an effect should pass on
        `atomic.current_step().idempotency_key`, which is the same on every attempt.

        Cancellation interrupts an async function as usual. A thread cannot be interrupted, so a long sync function
        should look at `atomic.current_step().cancelled`.

        Args:
            name: The step's name.
            fn: An async function, or a sync one, which runs in a thread. It may be a `functools.partial`.
            args: Its arguments. Replay checks that they are the same, but cannot see what a closure captures.
            failure_mode: `return` gives an `Outcome`, with the result or the error, instead of raising the error.
            options: `retries`, `backoff`, `timeout` and `on_interrupt`. See `ToolOptions`.

        Raises:
            Exception: A copy of what `fn` raised on its last attempt.
            StepTimeout: The last attempt took longer than `timeout`.
            StepCancelled: Someone cancelled this step alone. It is raised whatever the `failure_mode`.
            NotStorable: The result is too large, or has a type that the journal cannot keep.
            InvalidInput: An option is unknown or wrong, or `fn` is not callable.
        """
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
        """Run a command as a step, and return its exit status and output as a `ShellResult`.

        It has the user's own rights and environment, unless `sandbox` is set. Known secrets in its output are masked.

        Replay returns the recorded result. A command that a crash cut off runs again, or first asks a person if it has
        `on_interrupt="ask"`. Cancellation stops the command.

        Args:
            name: The step's name.
            command: A list of words, which is run directly, or a string, which the shell interprets. Use a list for
                anything that holds text from an input or a model.
            failure_mode: `return` gives an `Outcome`, with the result or the error, instead of raising the error.
            options: `check`, `cwd`, `env`, `input`, `sandbox`, `network`, and those of `tool`. See `ShellOptions`.

        Raises:
            ShellFailed: The exit status was not 0, and `check` is not false.
            StepTimeout: The last attempt took longer than `timeout`.
            InvalidInput: An option is unknown or wrong, or the session that launched the run has no bash tool.
        """
        return await self._shared.tools.shell(name, command, self.cwd, failure_mode, options)

    @must_be_awaited
    async def worktree(
        self,
        name: str,
        *,
        repo: PathLike | None = None,
        base: str | None = None,
        branch: str | None = None,
        setup: str | None = None,
    ) -> "Worktree":
        """Make a git worktree as a step, and return it. Pass its `path` as the `cwd` of other steps.

        Replay returns the same worktree, and a fork makes one of its own. It is removed when the run is deleted, unless
        it holds uncommitted work or ignored output. Its branch always stays.

        Args:
            name: The step's name, which also goes into the names of the folder and the default branch.
            repo: A folder of the repository. The default is `ctx.cwd`.
            base: The commit at which its branch starts. The default is `HEAD`.
            branch: Its branch. The default is a new one under `atomic/`.
            setup: A shell command that prepares it, shown as a step of its own. The default is the setting
                `worktree.setup`, and "" runs none. It runs again on resume only if it has not yet succeeded, or
                the worktree has had to be made again.

        Raises:
            AtomicError: The folder is not in a repository, or git could not make the worktree.
            ShellFailed: The set-up command failed.
            InvalidInput: `setup` is given, and is no string or the session that launched the run has no bash tool.
        """
        from atomic.authoring.worktree_setup import open_prepared_worktree

        if setup is not None and check(setup, str, "setup"):
            self._shared.tools.require_bash(name)

        async def make(base: str | None, branch: str | None) -> "Worktree":
            unique = f"{name}-{current_step().idempotency_key[-6:]}"
            folder = self.cwd / (repo or "")
            caller, node = branch_of_current_step(), node_of_current_step()
            return await open_prepared_worktree(
                self._shared.parts, self._steps, caller, node, unique, folder, base=base, branch=branch, setup=setup
            )

        asked = asked_of(make, (base, branch), self._arguments)
        settings = [place_of(self._recorder.state, self.cwd / (repo or "")), setup]
        tree: Worktree = await self._shared.tools.call(name, asked, make, (base, branch), "raise", {}, settings)
        if setup is not None:
            self._shared.setup_commands[str(tree.path)] = setup
        return tree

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
        """Give an agent one prompt in a stage of its own, and return its answer as a `StageResult`.

        Replay returns the recorded answer, and asks no model. A stage that a crash or a quit cut off goes on after its
        last whole message. Replay checks that the prompt and the schema are the same, but the model may differ.
        Cancellation stops the agent, and leaves the changes that it has made to files.

        Args:
            name: The stage's name.
            prompt: What the agent is asked.
            schema: The type of the result's `value`: an attrs class, a dataclass, a `TypedDict`, a pydantic model, or a
                JSON Schema.
            options: Its model, tools, folder, `check`, limits and so on. See `StageOptions`.

        Raises:
            StageFailed: The model or the agent failed, the stage reached its `max_turns` or its own budget, or its
                `check` still failed after the last of its `rounds`.
            StepTimeout: It took longer than `timeout`.
            StepCancelled: Someone cancelled this stage alone.
            InvalidInput: The prompt is empty, or the schema or an option is wrong.
        """
        return await self._stage(name, schema, options).prompt(prompt)

    @must_be_entered
    def stage(
        self, name: str, *, schema: Any = None, **options: Unpack[StageOptions]
    ) -> AbstractAsyncContextManager["Stage[Any]"]:
        """Open a stage that takes several prompts in one conversation.

            async with ctx.stage("fix") as stage:
                await stage.prompt("Find out why the tests fail.")
                result = await stage.prompt("Now fix it.")

        Each prompt is a step, which is replayed and cancelled as `task` is. The agent is closed when the block ends.

        Args:
            name: The stage's name.
            schema: The type of each result's `value`, unless its prompt gives another.
            options: Those of `task`. `previous` and `reads` go before the first prompt only.

        Returns:
            An async context manager that gives a `Stage`.

        Raises:
            InvalidInput: An option is unknown or wrong.
        """
        return self._stage(name, schema, options).opened()

    def _new_stage(self, name: str, schema: Any, options: StageOptions) -> "Stage[Any]":
        from atomic.authoring.stages import Stage  # A workflow without stages never loads the agent.

        shared = self._shared
        return Stage(
            shared.parts,
            shared.steps,
            shared.fingerprints,
            shared.finished_stages,
            shared.delivery,
            name=name,
            cwd=self.cwd,
            agent=self.agent,
            schema=schema,
            options=options,
        )

    def _stage(self, name: str, schema: Any, options: StageOptions) -> "Stage[Any]":
        stage = self._new_stage(name, schema, options)
        if self._stage_names is not None:
            if name in self._stage_names:
                raise InvalidInput(
                    f"Two stages are named {name!r}. In a workflow from the builder, each needs its own name."
                )
            self._stage_names.add(name)
        return stage

    def _require_unique_stage_names(self) -> None:
        """From now on, refuse a stage whose name is taken. Workflows from the builder ask for this."""
        self._stage_names = set()

    @must_be_awaited
    async def chain(self, tasks: Iterable[Task]) -> list[StageResult[Any]]:
        """Run these tasks one after another, and return all their results in order.

        Each gets the result before it as its `previous`, unless it has its own. Each is a call of `task`, with its
        replay, cancellation and errors. The first error ends the chain.
        """
        results: list[StageResult[Any]] = []
        for task in tasks:
            options = task.options.copy()
            if results:
                options.setdefault("previous", results[-1])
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
        """Call `fn(item)` for each item, side by side, and return the results in the items' order.

        Each call has a branch of its own, in which it can take steps. On resume `fn` is called again for every item,
        and its steps replay in the order in which they first finished. Cancelling the map cancels every branch.

        Args:
            fn: An async function of one item.
            items: The items. They must be the same on resume and, without `key`, in the same order.
            concurrency: How many branches work at once. One that waits on a gate, timer or message does not count.
            key: Gives the value that identifies an item's branch, in place of its index. A fork can then reuse an
                item's steps although the list has changed.
            fail_fast: Whether the first error cancels the other branches. A step that someone cancels never does: its
                `StepCancelled` is raised once they have finished.
            failure_mode: `return` lets every branch finish, and gives an `Outcome` for each.

        Raises:
            Exception: The first error of a branch, with `fail_fast`.
            ExceptionGroup: The errors of all the branches that failed, without `fail_fast`.
            InvalidInput: There are too many items, two have the same key, or they are a set and have no key.
        """
        if key is None and isinstance(items, set | frozenset):
            raise InvalidInput("A set has another order in every process, so replay could not follow. Sort it first.")
        listed = branches_of(items)
        keys = range(len(listed)) if key is None else self._keys(map(key, listed))
        wants_outcomes = check(failure_mode, FailureMode, "failure_mode") == "return"
        ends_at: Ending = "first_failure" if fail_fast and not wants_outcomes else "all"
        whole(concurrency, "concurrency", 1)
        group = BranchGroup(self._shared.parts, self._steps, fn, listed, keys, concurrency=concurrency, ends_at=ends_at)
        await group.run()
        return group.outcomes() if wants_outcomes else group.values()

    def _keys(self, keys: Iterable[object]) -> list[Json]:
        """Return the encoded keys of a map's items. Raises `InvalidInput` if one is repeated."""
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
        """Call several async functions side by side, and return their results in the same order.

            lint, tests = await ctx.parallel([lambda: ctx.shell("lint", "ruff check"), run_tests])

        This is `map` over functions that take no arguments, and has its options, errors, replay and cancellation.
        It raises `InvalidInput` if it is given a call, such as `ctx.shell(...)`, in place of a function.
        """
        return await self.map(_call, _functions(fns), concurrency, **options)  # type: ignore[no-any-return]

    @must_be_awaited
    async def race(self, fns: Iterable[Callable[[], Awaitable[T]]]) -> T:
        """Call several async functions at once, and return the result of the first to end.

        The others are cancelled, and have finished their cleanup when this returns. The winner is recorded before that,
        so on replay the same one wins and the losers start no new work.

        Args:
            fns: Async functions that take no arguments. Each has a branch of its own.

        Raises:
            Exception: The error of the first to end, if it failed. One whose step someone cancels only leaves the race.
            InvalidInput: There is no function, or an item is not callable.
        """
        listed = _functions(fns)
        if not listed:
            raise InvalidInput("ctx.race needs at least one function.")
        keys = range(len(listed))
        group = BranchGroup(
            self._shared.parts, self._steps, _call, listed, keys, concurrency=len(listed), ends_at="first"
        )
        await group.run()
        assert group.decider is not None
        result: T = group.results[group.decider]
        return result

    def branch(self, key: object) -> AbstractContextManager[None]:
        """Let a task of your own nursery take steps, inside `with ctx.branch(key):`.

        Tasks may reach their steps in another order on replay, so each needs a branch in which its steps are counted.
        `map`, `parallel` and `race` make their own.

        Args:
            key: Identifies the task, and must be the same on resume.

        Raises:
            NotReplayable: Another task is in a branch with this key.
        """
        return own_branch(self._arguments.encode(key), self._calls.channels)

    @must_be_entered
    def timeout(self, seconds_: float, /) -> AbstractAsyncContextManager[None]:
        """Limit the time of a block, as in `async with ctx.timeout(600):`. Use it in place of Trio's deadlines.

        When the time runs out the block is cancelled, and steps in its `finally` blocks still run. Time spent paused
        does not count. The expiry is recorded, so on replay the block ends at the same point.

        Raises:
            StepTimeout: The time ran out. It is also a `TimeoutError`.
            InvalidInput: The number of seconds is negative, infinite or no number.
        """
        limit = seconds(seconds_, "ctx.timeout")
        return time_limit(self._shared.parts, self._steps, limit)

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
        """Run another workflow inside this run, and return its result.

        Its steps are part of this run's journal and graph, and are cancelled with the caller. Replay skips a nested
        workflow that has finished, and otherwise calls its function again and replays its steps.

        Args:
            child: The workflow.
            inputs: Its inputs, by name.
            name: The step's name. The default is the workflow's.
            cwd: Its folder, relative to `ctx.cwd`.
            budget: Caps on what it may spend, over those that it declares. The run's own caps still apply.

        Raises:
            ChildFailed: It raised an error, which is the `__cause__`.
            ChildStopped: It called `ctx.exit` or spent its own budget. The error has its `status` and `outputs`.
            InvalidInput: An input is wrong, or workflows are nested more than `workflows.maxDepth` deep.
        """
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
        """Wait this many seconds, as a step. The run needs no process meanwhile.

        The time at which the wait ends is recorded, so a resume waits only for what is left. Cancellation ends it.

        Raises:
            InvalidInput: The number of seconds is negative, infinite or no number.
        """
        length = seconds(seconds_, "ctx.sleep")
        branch = current_branch("timer", "sleep")
        node = await self._steps.perform(
            branch, branch.key("timer", "sleep"), None, lambda: Timer(branch, self._recorder, length)
        )
        value_of(node, branch.frame.codec)

    @must_be_awaited
    async def receive(self, name: str, *, timeout: float | None = None) -> IntercomMessage:
        """Wait for the next Intercom message to `workflow:RUN/name`, and return it.

        A message that came earlier is returned at once, the oldest first. The run needs no process while it waits.
        Replay returns the same message, and cancellation ends the wait.

        Args:
            name: The last part of the address.
            timeout: The most seconds to wait. The default is no limit.

        Returns:
            The message's `id`, its `sender`, its text as `message`, and its `attachments`.

        Raises:
            StepTimeout: No message came in time.
            InvalidInput: The name is empty, or the timeout is wrong.
        """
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
        """Return the time in UTC. Replay returns the same time, and so does a fork until an earlier step changes."""
        timestamp = await self._record_value("now", self._recorder.clock)
        return datetime.datetime.fromtimestamp(timestamp, datetime.UTC)

    @must_be_awaited
    async def uuid(self) -> UUID:
        """Return a random id. Replay returns the same id, and so does a fork until an earlier step changes."""
        return UUID(await self._record_value("uuid", lambda: str(uuid.uuid4())))

    async def _record_value(self, name: str, make: Callable[[], Json]) -> Json:
        """Return what `make` gives the first time, and the same value on replay."""
        branch = current_branch("note", name)
        return await self._steps.record_value(branch, branch.key("note", name), make)

    def exit(self, status: ExitStatus = "completed", *, reason: str | None = None, outputs: object = None) -> NoReturn:
        """End the workflow for good, so that it cannot be resumed. This does not return, and is not awaited.

        Like `sys.exit`, it raises an exception that passes `except Exception` and runs `finally` blocks. In a nested
        workflow it ends only that one, and the parent gets `ChildStopped`.

        Args:
            status: `completed`, `skipped`, `cancelled` or `blocked`.
            reason: Why, for the run's status.
            outputs: The run's result. It is not checked against the workflow's return annotation.

        Raises:
            InvalidInput: The status is none of those.
        """
        current_branch("exit", status)
        check(reason, str | None, "The reason of ctx.exit")
        raise Exit(check(status, ExitStatus, "The status of ctx.exit"), reason, outputs)

    def log(self, text: object) -> None:
        """Add `str(text)` to the run's progress and status, without anything that looks like a secret.

        It is not awaited, and may be called inside a tool. Replay does not repeat a line that the body has logged.
        """
        check_expansion(text)
        place = PLACE.get()
        line = error_text(str(text))
        if isinstance(place, Branch):
            state = self._recorder.state
            key = digest(place.key("log", digest(state.folders.carry(line, state.folders_at(0)))))
        else:  # Code inside a tool is not replayed, so each of its lines is new.
            key = digest(str(uuid.uuid4()))
        if key not in self._recorder.state.logs:
            self._recorder.record_from_any_thread(Logged(self._recorder.clock(), key, line))

    def transcript(self, stage: "str | StageResult[Any] | Stage[Any]") -> "list[TranscriptEntry]":
        """Return a finished stage's conversation, as entries of plain text.

        It is no step: it reads the journal, and holds up the process meanwhile. For a very long conversation, call it
        inside a sync tool.

        Args:
            stage: The stage, its result, or its name, which means the latest of that name to have finished.

        Raises:
            InvalidInput: No stage of that name has finished.
        """
        from atomic.agent.conversation import transcript

        return transcript(self._history(stage))

    def messages(self, stage: "str | StageResult[Any] | Stage[Any]") -> "list[Message]":
        """Return a finished stage's messages whole, with their tool calls. Otherwise it is like `transcript`."""
        from atomic.agent.conversation import Conversation

        return list(Conversation(self._history(stage)).branch.messages)

    def _history(self, stage: "str | StageResult[Any] | Stage[Any]") -> list[bytes]:
        """Return the stored entries of a finished stage's conversation."""
        from atomic.authoring.stages import finished_stage

        node = finished_stage(self._recorder.state, self._shared.finished_stages, stage)
        return self._recorder.log.store.read(self.run_id, node.index)


def _functions(fns: Iterable[T]) -> list[T]:
    """Return the functions as a list. Raises `InvalidInput` for one that has been called already."""
    listed = list(fns)
    for each in listed:
        if not callable(each):
            raise InvalidInput(
                f"Expected functions that are not yet called, such as `lambda: ctx.task(…)`. Got {each!r}."
            )
    return listed


async def _call(function: Callable[[], Awaitable[T]]) -> T:
    return await function()
