"""Polls. The journal has the time of the last one, and the worker that replaces that time makes the next."""

from collections.abc import Iterable
from typing import cast

import attrs
import msgspec
import trio

from atomic.actors.core import unwrapped
from atomic.actors.journal_writer import in_thread
from atomic.control.host import Host
from atomic.journal.codec import Codec
from atomic.journal.replay import digest
from atomic.triggers.issues import launches_for_issues
from atomic.triggers.kinds import Issues, Launch, Poll
from atomic.triggers.starting import FunctionFailed, Starter, call_function
from atomic.triggers.table import ActiveTrigger
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput, NotStorable
from atomic.values.secrets import error_text


class _LastPoll(msgspec.Struct, frozen=True):
    name: str
    at: float
    worker: str


class Poller:
    """Takes one worker's part in one poll, until `stopping` is set."""

    def __init__(self, host: Host, active: ActiveTrigger[Poll | Issues], stopping: trio.Event) -> None:
        self._host = host
        self._active = active
        self._stopping = stopping
        self._every = active.trigger.every
        self._starter = host.feature(Starter)
        self._scope = f"poll:{host.project}"
        """The times are stored as schedules, under a name that no project can have."""
        self._stored: bytes | None = None
        self._problems: set[str] = set()
        """Those of the last poll, which are not reported again while they last."""

    async def run(self) -> None:
        """Make the poll whenever it is due and no other worker is first. It is cut short when the worker stops."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._poll_when_due)
            await self._stopping.wait()
            nursery.cancel_scope.cancel()

    async def _poll_when_due(self) -> None:
        while True:
            problems: list[str] = []
            try:
                await self._wait_for_turn()
                with unwrapped():
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._keep_turn)
                        await self._poll(problems)
                        nursery.cancel_scope.cancel()
            except AtomicError as error:
                problems.append(str(error))
            for problem in problems:
                if problem not in self._problems:
                    self._host.services.diagnose(self._active.name, error_text(problem))
            self._problems = set(problems)
            await trio.sleep(min(self._every, 1))

    async def _wait_for_turn(self) -> None:
        while True:
            self._stored = None
            wait = 0.0
            for body in await in_thread(self._host.store.schedules, self._scope):
                last = msgspec.json.decode(body, type=_LastPoll)
                if last.name == self._active.name:
                    self._stored = body
                    wait = last.at + self._every - self._host.services.clock()
            if wait > 0:
                await trio.sleep(min(wait, self._every))
            elif await self._record_time():
                return

    async def _record_time(self) -> bool:
        """Record that this worker is polling now, and return true, unless another has recorded that since."""
        host, name = self._host, self._active.name
        new = msgspec.json.encode(_LastPoll(name, host.services.clock(), host.owner.id))
        if not await in_thread(host.store.swap_schedule, self._scope, name, self._stored, new):
            return False
        self._stored = new
        return True

    async def _keep_turn(self) -> None:
        """Keep other workers from starting a poll while a slow one is under way."""
        while True:
            await trio.sleep(self._every / 2)
            await self._record_time()

    async def _poll(self, problems: list[str]) -> None:
        """Start the runs that are new. One launch's mistake is added to `problems`, and keeps no other from its run."""
        self._starter.check_trust()
        for asked in await self._launches(problems):
            try:
                asked = attrs.evolve(asked, key=asked.key or self._key_from_inputs(asked))
                if not await self._starter.run_with_key(self._active, asked.key):
                    await self._starter.start(self._active, asked)
            except (InvalidInput, NotStorable) as error:
                problems.append(str(error))

    def _key_from_inputs(self, asked: Launch) -> str:
        workflow = self._active.workflow
        inputs = Codec(workflow.namespace).encode(dict(sorted(asked.inputs.items())))
        return f"poll:{workflow.name}:{digest(inputs)}"

    async def _launches(self, problems: list[str]) -> list[Launch]:
        trigger = self._active.trigger
        if isinstance(trigger, Issues):
            return await launches_for_issues(self._host, cast(ActiveTrigger[Issues], self._active), problems)
        result = await call_function(trigger.fn, seconds=limits.POLL_SECONDS)
        if result is None:
            return []
        launches = []
        for each in result if isinstance(result, Iterable) else [result]:
            if not isinstance(each, Launch):
                raise FunctionFailed(f"A poll's function must return a list of Launch, not of {type(each).__name__}.")
            launches.append(each)
        return launches
