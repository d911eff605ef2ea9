"""Branches that run side by side: `map`, `parallel` and `race`, and the author's own."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, Literal

import trio

from atomic.actors.branch import (
    PLACE,
    Branch,
    Pool,
    Slot,
    Tail,
    cleanup_shielded,
    contains,
    follows_error,
    nearest_branch,
    new_cancellation,
)
from atomic.actors.core import lone
from atomic.actors.gate import Expiring
from atomic.actors.step import Stopping
from atomic.actors.steps import Steps
from atomic.actors.turns import Ticket
from atomic.journal.failures import stand_for
from atomic.journal.replay import result_turn
from atomic.values.errors import NotReplayable

Ending = Literal["first_failure", "all", "first"]


class Group:
    """Calls `function` on each item, in a branch of its own. `ends_at` says when the other branches are cancelled.

    A decision to cancel is recorded first, and so is the moment at which the last of the losers has gone. Replay
    therefore stops the losers, and goes on, at the same points.
    """

    def __init__(
        self,
        steps: Steps,
        function: Callable[[Any], Awaitable[Any]],
        items: Sequence[Any],
        keys: Sequence[object],
        concurrency: int,
        ends_at: Ending,
    ) -> None:
        kind = "race" if ends_at == "first" else "map"
        self._steps, self._function, self._items, self._keys, self._ends_at = steps, function, items, keys, ends_at
        self._parent = steps.branch(kind, kind)
        self._path = f"{self._parent.path}/{kind}{self._parent.key(kind, '')[3]}"
        self._pool = Pool(steps.turns, concurrency, len(items), self._parent.slot, self._start)
        self._after_error = follows_error(self._parent)  # A new task cannot see the error that its parent handles.
        self._taken = 0
        self._joined = Ticket()
        self._tails: list[Tail] = []
        self._nursery: trio.Nursery
        self.results: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self.decider: int | None = None
        """The branch whose end cancelled the others."""

    async def run(self) -> None:
        steps, parent = self._steps, self._parent
        if not self._items:
            return
        if new_cancellation(parent):
            with cleanup_shielded(parent):
                return await self.run()
        try:
            with contextlib.ExitStack() as quiet:
                async with trio.open_nursery() as self._nursery:
                    try:
                        self._pool.fill()
                        await steps.turns.wait(self._joined)
                    finally:
                        quiet.enter_context(steps.unwinding(yields=True))
        finally:
            parent.tail = Tail.join(self._tails, parent.tail)
        if self.decider is None:
            return
        await steps.note(parent, (self._path, "decision", f"{self._keys[self.decider]!r} ended it", 0), bool)
        if error := self.errors.get(self.decider):
            for other in self.errors.values():
                if other is not error and isinstance(error, Exception):
                    stand_for(error, other)
            raise error

    def _start(self, count: int) -> None:
        self._steps.turns.spawn(self._nursery, self._run_branch, count)

    async def _run_branch(self) -> None:
        turns, parent, pool = self._steps.turns, self._parent, self._pool
        turns.begin()
        index, self._taken = self._taken, self._taken + 1
        branch = Branch(f"{self._path}[{self._keys[index]!r}]", parent.frame, parent.tail, Slot(pool), parent)
        branch.after_error = self._after_error
        PLACE.set(branch)
        try:
            try:
                self.results[index] = await self._function(self._items[index])
            except BaseException as raised:
                self._steps.calls.excuse_branch()
                if contains(raised, (trio.Cancelled, Stopping, KeyboardInterrupt, GeneratorExit)):
                    raise
                self.errors[index] = lone(raised)
            self._tails.append(branch.tail)
            if self._ends_at == "first" or index in self.errors:
                await self._decide(branch, index)
            pool.unfinished -= 1
            assert branch.slot
            branch.slot.free()
            if not pool.unfinished:
                turns.wake(self._joined)
        finally:
            PLACE.set(None)
            turns.leave()

    async def _decide(self, branch: Branch, index: int) -> None:
        steps, error = self._steps, self.errors.get(index)
        key = (branch.path, "decision", "failed", 0) if error else (self._path, "decision", "won", 0)
        if self.decider is not None or (self._ends_at == "all" and isinstance(error, Exception)):
            return
        won = steps.replay.recorded.get((self._path, "decision", "won", 0))
        if won and won.outcome and won.outcome.value != index and self._pool.unfinished > 1:
            return
        self.decider, self._pool.unstarted = index, 0
        await steps.note(branch, key, lambda: index)
        self._nursery.cancel_scope.cancel()


@contextlib.contextmanager
def own_branch(key: object) -> Iterator[None]:
    parent, name = nearest_branch("ctx.branch"), repr(key)
    if name in parent.open:
        raise NotReplayable(f"Two tasks are in branch {name} at once. Give each its own key.")
    path = f"{parent.path}~{name}{parent.key('branch', name)[3] or ''}"
    branch = Branch(path, parent.frame, parent.tail, None, parent)
    parent.open.add(name)
    token = PLACE.set(branch)
    try:
        yield
    finally:
        PLACE.reset(token)
        parent.open.remove(name)
        parent.ended.append(branch.tail)
        if not parent.open:
            parent.tail = Tail.join(parent.ended, parent.tail)
            parent.ended.clear()


@contextlib.asynccontextmanager
async def time_limit(steps: Steps, seconds: float) -> AsyncIterator[None]:
    branch = steps.branch("timeout", "timeout")
    if new_cancellation(branch):
        with cleanup_shielded(branch):
            async with time_limit(steps, seconds):
                yield
        return
    key = branch.key("timeout", "timeout")
    node = await steps.open(branch, key, None, {"timeout": seconds})
    expired = False

    async def watch() -> None:
        nonlocal expired
        steps.turns.begin()
        try:
            if not node.outcome:
                await steps.admit(None)
                await steps.work(Expiring(steps, branch, seconds, "The block did not finish"), node.index)
            await steps.turns.take(result_turn(node.index))
            expired = True
            quiet.enter_context(steps.unwinding(yields=True))
            nursery.cancel_scope.cancel()
        finally:
            steps.turns.leave()

    outer, branch.timeouts = branch.timeouts, (*branch.timeouts, node.index)
    try:
        with contextlib.ExitStack() as quiet:
            async with trio.open_nursery() as nursery:
                steps.turns.spawn(nursery, watch)
                steps.turns.advance()  # The time limit must start even if the block waits only outside `ctx`.
                yield
                nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = group.exceptions[0] if len(group.exceptions) == 1 else group
    else:
        error = None
    finally:
        branch.timeouts = outer
    if error:
        raise error
    if expired:
        await steps.note(branch, (branch.path, "decision", f"timeout {key[3]} ended it", node.resets), bool)
        branch.tail = Tail((*branch.tail.steps, node.index))
        steps.value_of(node, branch)
