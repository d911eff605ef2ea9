"""What every live step has in common: it works towards one result, and can be aborted."""

import abc
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, Protocol

import attrs
import trio

from atomic.actors.branch import Branch
from atomic.actors.core import Actor, Ask, lone
from atomic.journal.events import Failure, StepFinished
from atomic.journal.failures import failure_of
from atomic.journal.replay import Key
from atomic.journal.state import Node
from atomic.values.errors import StepCancelled, StepFailed
from atomic.values.exits import Unwinding, describe_exit, is_failure
from atomic.values.records import Json

if TYPE_CHECKING:
    from atomic.actors.steps import Steps


class Stopping(Unwinding):
    """The run is stopping, and its body must unwind. It is no `Exception`, so that no handler mistakes it for one."""


@attrs.frozen
class Abort(Ask[None]):
    """Stop now. The body gets an error that it can catch, unless the step has its result already."""

    actor: str | None = None
    result: StepFinished | None = None
    """Takes the place of that error. It is how a gate gets its answer."""


class Step(Actor[Abort]):
    """It runs in the task of the branch that asked for it, which has nothing else to do meanwhile."""

    works: ClassVar[bool] = True
    """False for a step that only waits, and so needs no process."""
    syncs_start = False
    syncs_result: ClassVar[bool] = True
    details: Json = None
    on_start: Callable[[int], None] | None = None
    """Is given its number, and may add to the commit that starts it."""
    recipe: Json = None
    """Hashes of what shapes its result, beside what it was asked. A fork compares them."""

    def __init__(self, steps: "Steps", branch: Branch) -> None:
        self.steps, self.branch = steps, branch
        self.scope = trio.CancelScope()
        self.index = -1
        self._abort: Abort | None = None

    @abc.abstractmethod
    async def work(self, node: Node) -> Json:
        """The encoded result. What it raises is the step's error."""

    async def prepare(self, node: Node) -> None:
        """Called before a step that the journal has seen starts again."""

    def wakes_in(self, node: Node) -> float:
        """Seconds until a waiting step ends by itself."""
        return math.inf

    async def run(self) -> StepFinished:
        steps = self.steps
        with self.scope:
            try:
                node = await steps.commit_start(self)
                await trio.lowlevel.checkpoint_if_cancelled()
                value = await self.work(node)
            except BaseException as raised:
                if not is_failure(raised):
                    raise
                await trio.lowlevel.checkpoint_if_cancelled()
                return self._failed(lone(raised))
            await trio.lowlevel.checkpoint_if_cancelled()  # What a cancelled call returns may be half a result.
            return StepFinished(time.time(), self.index, value)
        if self._abort is None:
            raise Stopping
        actor = self._abort.actor
        cancelled = StepCancelled(f"Step {steps.name_of(self.index)!r} was cancelled by {actor or 'request'}.")
        return self._abort.result or self._failed(cancelled, actor)

    def _failed(self, error: BaseException, actor: str | None = None) -> StepFinished:
        if not isinstance(error, Exception):
            error = StepFailed(f"Step {self.steps.name_of(self.index)!r} {describe_exit(error)}.")
        failure = failure_of(error, self.branch.frame.codec)
        return StepFinished(time.time(), self.index, error=failure, actor=actor)

    async def receive(self, message: Abort) -> None:
        self._abort = self._abort or message
        self.scope.cancel()


class Settled(Step):
    """Takes the place of a step whose result is known. Its start and its result are one commit."""

    works: ClassVar = False
    syncs_result: ClassVar = False  # If a power cut loses it, it is known again in the same way.

    def __init__(self, step: Step, value: Json, error: Failure | None = None, actor: str | None = None) -> None:
        super().__init__(step.steps, step.branch)
        self.details, self.recipe = step.details, step.recipe
        self._value, self._error, self._actor = value, error, actor

    async def work(self, node: Node) -> Json:
        return self._value

    async def run(self) -> StepFinished:
        return StepFinished(time.time(), self.index, self._value, self._error, actor=self._actor)


class Understudy(Protocol):
    """Gives new steps their results without the work: a fork from its source, and a dry run from their types."""

    async def cast(self, step: Step, key: Key, hashed: str) -> Step:
        """The step itself, or one to take its place."""

    def noting(self, branch: Branch, key: Key, make: Callable[[], Json]) -> Callable[[], Json]:
        """The same, for the maker of a recorded time or id."""

    def unchanged_twin(self, branch: Branch, key: Key) -> Node | None:
        """Return the step with this key in a fork's source, unless something that comes before it has changed."""
