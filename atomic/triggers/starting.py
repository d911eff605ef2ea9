"""Calls a trigger's function, and queues the runs that it asks for."""

import inspect
import math
from collections.abc import Callable, Iterator

import msgspec
import trio

from atomic.actors.journal_writer import DuplicateKey, in_thread
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.launching import find_definition, first_event, launch
from atomic.triggers.kinds import Launch, Trigger
from atomic.triggers.table import ActiveTrigger
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.settings import is_trusted

_CALLER = Caller("program:trigger")
_RECOUNT_SECONDS = 1.0


class Unavailable(AtomicError):
    """A trigger can start no run now, though it may later."""

    code = "unavailable"


class FunctionFailed(AtomicError):
    """A trigger's function raised an error, took too long, or returned the wrong thing."""

    code = "trigger_failed"


async def call_function(function: Callable[..., object], *arguments: object, seconds: float) -> object:
    """Return the result of a user's function, with an iterator's items as a list. Raises `FunctionFailed`."""

    def call() -> tuple[object]:  # Trio refuses a bare coroutine from a thread.
        return (_exhausted(function(*arguments)),)

    name = getattr(function, "__name__", "The function")
    with trio.move_on_after(seconds):
        try:
            (result,) = await trio.to_thread.run_sync(call, abandon_on_cancel=True)
            if inspect.isasyncgen(result):
                return [each async for each in result]
            return _exhausted(await result) if inspect.isawaitable(result) else result
        except (Exception, SystemExit) as error:
            raise FunctionFailed(f"{name} raised {type(error).__name__}: {error}") from error
    raise FunctionFailed(f"{name} took more than {seconds:g} seconds.")


def _exhausted(result: object) -> object:
    """Run the user's code that a generator or a `map` has put off, while its errors still count as the function's."""
    return list(result) if isinstance(result, Iterator) else result


class Starter:
    """Queues one runtime's triggered runs."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._pending = 0
        """The project's queued runs when they were last counted, and those that it has added since."""
        self._counted_at = -math.inf
        self._counting = trio.Lock()

    def check_trust(self) -> None:
        """Raise `Unavailable` if the user has stopped trusting the project since its triggers were loaded."""
        if not is_trusted(self._host.root):
            raise Unavailable("The project is no longer trusted, so no trigger starts a run. Allow it: atomic trust")

    async def start(self, active: ActiveTrigger[Trigger], asked: Launch) -> str:
        """Return the id of the run for a launch, once the journal has it.

        Raises `InvalidInput` if the inputs or the key do not suit the workflow, and `Unavailable` if the queue is full.
        """
        host = self._host
        workflow = find_definition(host, active.workflow, None)
        created = first_event(
            host, _CALLER, workflow, asked.inputs, model=None, agent=None, label=asked.label, key=asked.key
        )
        created.trigger = msgspec.structs.replace(active.terms, group=asked.group)
        if not await self._reserve_place():
            if existing := await self.run_with_key(active, asked.key):
                return existing
            raise Unavailable(f"The project has {limits.QUEUED_RUNS:,} queued runs, which is the most for triggers.")
        try:
            await launch(host, _CALLER, workflow, created, budget=None, queue=True, needs_trust=True)
        except DuplicateKey:
            self._pending -= 1
            if existing := await self.run_with_key(active, asked.key):
                return existing
            raise Unavailable(f"The run with the key {asked.key!r} has just been deleted.") from None
        return created.run_id

    async def run_with_key(self, active: ActiveTrigger[Trigger], key: str | None) -> str | None:
        """Return the id of the run that has a key, if one does. Raises `InvalidInput` if it is another workflow's."""
        if key is None:
            return None
        for run in await in_thread(self._host.store.find, key, self._host.project):
            if run.key != key:  # The key only looks like this run's id.
                continue
            if run.name != active.workflow.name:
                raise InvalidInput(f"The key {key!r} belongs to run {run.run_id[:8]}, of the workflow {run.name!r}.")
            return run.run_id
        return None

    async def _reserve_place(self) -> bool:
        async with self._counting:
            if trio.current_time() - self._counted_at >= _RECOUNT_SECONDS:
                self._pending = await in_thread(self._host.store.count_pending, self._host.project)
                self._counted_at = trio.current_time()
        if self._pending >= limits.QUEUED_RUNS:
            return False
        self._pending += 1
        return True
