"""Branches that run side by side: `map`, `parallel` and `race`, and the author's own."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from typing import Any, Literal, NoReturn

import trio

from atomic.actors.branch import (
    PLACE,
    Branch,
    Pool,
    Slot,
    Tail,
    cleanup_shielded,
    contains,
    current_branch,
    follows_error,
    nearest_branch,
    new_cancellation,
)
from atomic.actors.core import lone
from atomic.actors.gate import Expiring
from atomic.actors.lifecycle import Stopping
from atomic.actors.parts import RunParts
from atomic.actors.sharing import ChannelWatch
from atomic.actors.steps import Steps, value_of
from atomic.actors.turns import Ticket
from atomic.authoring.results import Outcome
from atomic.journal.codec import plain
from atomic.journal.failures import stand_for
from atomic.values.errors import ChildFailed, NotReplayable, StepCancelled
from atomic.values.records import Json, dump
from atomic.values.secrets import short_text
from atomic.values.terminal import one_line

_LONGEST_KEY = 60

Ending = Literal["first_failure", "all", "first"]
"""When a group ends: at the first error, once all its branches have ended, or as soon as any has."""


class BranchGroup:
    """Calls `function` on each item, in a branch of its own. `ends_at` says when the other branches are cancelled.

    A decision to cancel is recorded first, and so is the moment at which the last of the losers has gone. Replay
    therefore stops the losers, and goes on, at the same points.

    Someone who cancels one step means to stop that alone. So its branch ends no group, and its error waits.
    """

    def __init__(
        self,
        parts: RunParts,
        steps: Steps,
        function: Callable[[Any], Awaitable[Any]],
        items: Sequence[Any],
        keys: Sequence[object],
        *,
        concurrency: int,
        ends_at: Ending,
    ) -> None:
        kind = "race" if ends_at == "first" else "map"
        self._steps = steps
        self._turns = parts.turns
        self._activity = parts.activity
        self._calls = parts.calls
        self._function = function
        self._items = items
        self._keys = keys
        self._ends_at = ends_at
        self._parent = current_branch(kind, kind)
        self._path = f"{self._parent.path}/{kind}{self._parent.key(kind, '')[3]}"
        self._concurrency = concurrency
        self._after_error = follows_error(self._parent)  # A new task cannot see the error that its parent handles.
        self._taken = 0
        self._joined = Ticket()
        self._tails: list[Tail] = []
        self._pool: Pool
        self._nursery: trio.Nursery
        self.results: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self.decider: int | None = None
        """The branch whose end cancelled the others."""

    async def run(self) -> None:
        """Run the branches, and fill in `results` and `errors`. Raises the error of a branch that ended the group."""
        parent = self._parent
        if not self._items:
            return
        if new_cancellation(parent):
            with cleanup_shielded(parent):
                return await self.run()
        self._pool = Pool(self._turns, self._concurrency, len(self._items), parent.slot, self._start)
        try:
            with contextlib.ExitStack() as until_joined:
                async with trio.open_nursery() as self._nursery:
                    try:
                        self._pool.fill()
                        await self._turns.wait(self._joined)
                    finally:
                        until_joined.enter_context(self._activity.unwinding())
        finally:
            del self._pool  # It refers back to the group, and would keep the run in memory.
            parent.tail = Tail.join(self._tails, parent.tail)
        if self.decider is None:
            if self.errors and self._ends_at != "all":
                self._raise_for_all(self.errors[min(self.errors)])
            return
        # Only this record's place in the journal matters: it marks the moment at which the losers had all gone.
        key = (self._path, "decision", f"{self._keys[self.decider]!r} ended it", 0)
        await self._steps.record_value(parent, key, bool)
        if error := self.errors.get(self.decider):
            self._raise_for_all(error)

    def _raise_for_all(self, error: BaseException) -> NoReturn:
        """Raise one branch's error in place of them all, so that a resume tries each of their steps again."""
        for other in self.errors.values():
            if other is not error and isinstance(error, Exception):
                stand_for(error, other)
        raise error

    def values(self) -> list[Any]:
        """Return the results in the items' order, or raise an `ExceptionGroup` if any branch failed."""
        errors = self._failures()
        if errors:
            raise ExceptionGroup(f"{len(errors)} of {len(self._items)} branches failed", list(errors.values()))
        return [self.results[index] for index in range(len(self._items))]

    def outcomes(self) -> list[Outcome[Any]]:
        """Return the result or the error of each branch, in the items' order."""
        errors = self._failures()
        return [
            Outcome(ok=index not in errors, value=self.results.get(index), error=errors.get(index))
            for index in range(len(self._items))
        ]

    def _failures(self) -> dict[int, Exception]:
        return {index: error for index, error in sorted(self.errors.items()) if isinstance(error, Exception)}

    def _start(self, count: int) -> None:
        self._turns.spawn(self._nursery, self._run_branch, count)

    async def _run_branch(self) -> None:
        """Call the function on the next item that no branch has taken."""
        turns = self._turns
        parent = self._parent
        pool = self._pool
        turns.begin()
        index = self._taken
        self._taken += 1
        branch = Branch(f"{self._path}[{self._keys[index]!r}]", parent.frame, parent.tail, Slot(pool), parent)
        branch.after_error = self._after_error
        if not isinstance(self._keys, range):  # A range only numbers the items of a group that was given no key.
            branch.item_key = _describe_key(self._keys[index], parent.item_key)
        PLACE.set(branch)
        try:
            try:
                self.results[index] = await self._function(self._items[index])
            except BaseException as raised:
                self._calls.excuse_branch()
                if contains(raised, (trio.Cancelled, Stopping, KeyboardInterrupt, GeneratorExit)):
                    raise
                self.errors[index] = lone(raised)
                if self._steps.trial and isinstance(raised, Exception):
                    self._steps.trial.raised(raised)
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
        """Cancel the other branches, if the end of this one ends the group."""
        error = self.errors.get(index)
        if self.decider is not None or (self._ends_at == "all" and isinstance(error, Exception)):
            return
        failure_key = (branch.path, "decision", "failed", 0)
        if _was_cancelled_alone(error) and not self._steps.recorded(failure_key):  # Version 0.1.0 ended the group.
            return
        winner_key = (self._path, "decision", "won", 0)
        won = self._steps.recorded(winner_key)
        if won and won.outcome and won.outcome.value != index and self._pool.unfinished > 1:
            return  # Another branch won before the resume, and is still on its way.
        self.decider = index
        self._pool.unstarted = 0
        key = failure_key if error else winner_key
        await self._steps.record_value(branch, key, lambda: index)
        self._nursery.cancel_scope.cancel()


def _was_cancelled_alone(error: BaseException | None) -> bool:
    """Return whether an error says that someone cancelled one step, perhaps inside a nested workflow."""
    while isinstance(error, ChildFailed):
        error = error.__cause__
    return isinstance(error, StepCancelled)


def _describe_key(encoded: Json, outer: str | None) -> str:
    """Return an item's key as a short text, after the keys of the maps around it."""
    key = plain(encoded)
    text = one_line(short_text(key if isinstance(key, str) else dump(key).decode()), 600)
    if len(text) > _LONGEST_KEY:  # Paths and URLs differ at their ends.
        text = f"…{text[1 - _LONGEST_KEY :]}"
    return f"{outer}, {text}" if outer else text


@contextlib.contextmanager
def own_branch(key: object, channels: ChannelWatch) -> Iterator[None]:
    """Give a task of the author's own nursery a branch, for as long as the block lasts."""
    parent = nearest_branch("ctx.branch")
    name = repr(key)
    if name in parent.open:
        raise NotReplayable(f"Two tasks are in branch {name} at once. Give each its own key.")
    path = f"{parent.path}~{name}{parent.key('branch', name)[3] or ''}"
    branch = Branch(path, parent.frame, parent.tail, None, parent)
    parent.open[name] = None
    token = PLACE.set(branch)
    channels.enter(name)
    try:
        yield
    finally:
        channels.leave()
        PLACE.reset(token)
        del parent.open[name]
        parent.ended.append(branch.tail)
        if not parent.open:
            parent.tail = Tail.join(parent.ended, parent.tail)
            parent.ended.clear()


@contextlib.asynccontextmanager
async def time_limit(parts: RunParts, steps: Steps, seconds: float) -> AsyncIterator[None]:
    """Cancel the block and raise `StepTimeout` once it has taken this many seconds."""
    turns = parts.turns
    branch = current_branch("timeout", "timeout")
    if new_cancellation(branch):
        with cleanup_shielded(branch):
            async with time_limit(parts, steps, seconds):
                yield
        return
    key = branch.key("timeout", "timeout")
    node = await steps.open_block(branch, key, None, {"timeout": seconds})
    expired = False

    async def watch() -> None:
        nonlocal expired
        turns.begin()
        try:
            wait = Expiring(branch, parts.recorder, parts.lifecycle, seconds, "The block did not finish")
            await steps.close_block_with(node, wait)
            expired = True
            until_joined.enter_context(parts.activity.unwinding())
            nursery.cancel_scope.cancel()
        finally:
            turns.leave()

    outer = branch.timeouts
    branch.timeouts = (*outer, node.index)
    try:
        with contextlib.ExitStack() as until_joined:
            async with trio.open_nursery() as nursery:
                turns.spawn(nursery, watch)
                turns.advance()  # The time limit must start even if the block waits only outside `ctx`.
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
        await steps.record_value(branch, (branch.path, "decision", f"timeout {key[3]} ended it", node.resets), bool)
        branch.tail = Tail((*branch.tail.steps, node.index))
        value_of(node, branch.frame.codec)
