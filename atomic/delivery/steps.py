"""How a delivery call takes its steps, and what their work can use of the run."""

import contextlib
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from atomic.actors.branch import Branch, branch_of_current_step, current_branch, current_step
from atomic.actors.confinement import RunConfinement
from atomic.actors.journal_writer import in_thread
from atomic.actors.parts import RunParts
from atomic.actors.step import Step
from atomic.actors.steps import Steps, value_of
from atomic.actors.tool import DEFAULT_POLICY, ToolNode
from atomic.authoring.tools import Tools, place_of
from atomic.control.files.history import History, history_of
from atomic.journal.changes import CHECKOUT
from atomic.journal.replay import digest
from atomic.journal.step_data import StepDetails
from atomic.system.processes import Processes
from atomic.values.questions import Question
from atomic.values.records import Json, to_json
from atomic.workspace.folders import folder_for_work
from atomic.workspace.worktrees import GitFailed

T = TypeVar("T")

_locks: weakref.WeakValueDictionary[tuple[str, Path], trio.Lock] = weakref.WeakValueDictionary()
"""For a run's id and a checkout, the lock that is held while a step moves its head."""


@attrs.frozen
class DeliverySteps:
    """The parts of a live run that delivery calls use."""

    parts: RunParts
    tools: Tools
    _steps: Steps
    setup_commands: Mapping[str, str]
    """The `setup` that the workflow gave each worktree, by its path."""

    # What the body uses.

    async def take(
        self,
        name: str,
        work: Callable[[], Awaitable[T]],
        folder: Path,
        *,
        asked: Json,
        writes: bool = False,
        options: object = None,
        allow: list[str] | None = None,
    ) -> T:
        """Run `work` as a tool node, and return its result, which replay returns without running it.

        A step that a kill cut off runs again, so `work` must find out how far it came.

        Args:
            name: The step's name.
            work: Does the work. A dry run makes up a result from its return annotation.
            folder: Where it works.
            asked: What was asked for. Replay checks that it is the same, and a fork compares it.
            writes: Whether it changes the folder's files or its head, which is then recorded as the run's change.
            options: Whatever else shapes the result. Only a fork compares it.
            allow: The paths that the run may publish from now on, whatever they hold.
        """
        settings = (place_of(self.parts.recorder.state, folder), options)
        command = (folder, "") if writes else None
        details = None if allow is None else StepDetails(allow=allow)
        result: T = await self.tools.call(
            name, asked, work, (), "raise", {}, settings, {"cwd": folder}, command, details
        )
        return result

    async def observe(self, name: str, look: Callable[[], Awaitable[T]], folder: Path) -> T:
        """Take a step that only looks at a folder as it is now. Replay returns its result, and a fork looks again."""
        parts = self.parts
        branch = current_branch("tool", name)

        def make() -> ToolNode:
            step = ToolNode(
                branch,
                parts.recorder,
                parts.lifecycle,
                parts.services,
                self._steps.ask_person,
                function=look,
                args=(),
                policy=DEFAULT_POLICY,
                recipe=f"{digest(place_of(parts.recorder.state, folder))}:",
            )
            step.never_reused = "it looks at the files as they are now"
            return step

        node = await self._steps.perform(branch, branch.key("tool", name), None, make)
        result: T = branch.frame.codec.decode(value_of(node, branch.frame.codec))
        return result

    async def wait(self, name: str, asked: Json, make: Callable[[Branch], Step]) -> Json:
        """Take a step that only waits, as a timer does, and return its result."""
        branch = current_branch("timer", name)
        node = await self._steps.perform(branch, branch.key("timer", name), asked, lambda: make(branch))
        return value_of(node, branch.frame.codec)

    # What a step's work uses.

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self.parts.recorder.state.run_id

    @property
    def allowed(self) -> list[str]:
        """All that the run's steps have been given as `allow`."""
        return [pattern for node in self.parts.recorder.state.nodes for pattern in node.details.get("allow", ())]

    @property
    def processes(self) -> Processes:
        """What starts the run's processes."""
        return self.parts.services.processes

    @property
    def confinement(self) -> RunConfinement:
        """What runs a command in the sandbox, without the secrets of the environment."""
        return RunConfinement(self.parts.recorder, self.parts.activity, self.parts.services)

    async def ask(self, name: str, question: Question) -> Json:
        """Ask a person for the step, and return the answer. Another attempt gets it again without asking."""
        key = digest(to_json(question))
        return await self._steps.ask_person(current_step().index, branch_of_current_step(), name, key, question)

    def writing(self, folder: Path) -> contextlib.AbstractAsyncContextManager[None]:
        """Return a block in which what happens to a folder is the step's doing, for a step that may also wait."""
        return self.parts.files.tracker.writing(current_step().index, folder)

    @contextlib.asynccontextmanager
    async def one_at_a_time(self, root: Path) -> AsyncIterator[None]:
        """Keep the run's other branches from moving the head of the checkout at `root` during the block."""
        lock = _locks.setdefault((self.run_id, root), trio.Lock())
        async with lock:
            yield

    async def history(self) -> History:
        """Return all that the run has done to files so far."""
        recorder = self.parts.recorder
        await recorder.flushed()
        return await history_of(recorder.log.store, self.processes, recorder.state)

    async def folder_name(self, root: Path) -> str:
        """Return the name under which the run records its changes to the checkout at `root`."""
        return await in_thread(folder_for_work, self.parts.recorder.state, root) or CHECKOUT

    @property
    def why_unrecorded(self) -> str | None:
        """Why the journal lacks some of what the run did to files, or `None` if it has all of it."""
        if not self.parts.services.settings.get("workflows.snapshots", bool, True):
            return "The setting workflows.snapshots is false."
        return self.parts.recorder.state.warnings.get(("snapshot", ""))

    def require_record(self, root: Path) -> None:
        """Raise `GitFailed` unless the journal has all that the run did to files."""
        if why := self.why_unrecorded:
            raise GitFailed(f"The run's changes in {root} cannot be told from anyone else's. {why}")
