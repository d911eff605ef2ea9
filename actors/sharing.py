"""Sees when a body's tasks share one of Trio's channels or locks, whose order the journal does not record."""

from collections.abc import Callable

import trio
from trio.lowlevel import Task

from atomic.journal.events import RecordedError
from atomic.values.errors import NotReplayable

_PRIMITIVES = (trio.Semaphore, trio.Lock, trio.StrictFIFOLock, trio.CapacityLimiter, trio.MemoryReceiveChannel)


def awaited_primitive(task: Task) -> object | None:
    """Return the semaphore, lock or channel in which a suspended task waits, if it waits in one."""
    for frame, _line in task.iter_await_frames():
        if frame.f_code.co_name in ("acquire", "acquire_on_behalf_of", "receive"):
            primitive = frame.f_locals.get("self")
            if isinstance(primitive, _PRIMITIVES):
                return primitive
    return None


class SharedChannel:
    """The mistake of two branches that take their work from one channel."""

    def __init__(self, first: str, second: str) -> None:
        self._names = sorted((first, second))

    def failure(self) -> RecordedError:
        """Return the failure of the run, with the way to write it."""
        first, second = self._names
        return RecordedError(
            NotReplayable.code,
            f"The branches {first} and {second} receive from one channel. Which gets which item is not recorded, so "
            "the run could not be resumed. Use `ctx.map(work, items, concurrency=…)`, or receive each item first, "
            "and then take its steps in `with ctx.branch(item):`.",
        )


class ChannelWatch(trio.abc.Instrument):
    """Reports two of a run's `ctx.branch` blocks that receive from one channel.

    It is installed only while such a block is open, since Trio then calls it for every task of the process.
    """

    def __init__(self, report: Callable[[SharedChannel], None]) -> None:
        self._report = report
        self._open: dict[Task, list[str]] = {}
        """The keys of the blocks that each task is in, outermost first."""
        self._receivers: dict[int, tuple[object, Task, str]] = {}
        """By the id of a channel's state: that state, the first task that received from it, and that task's block."""

    def enter(self, name: str) -> None:
        """Note that the calling task begins the block with this key."""
        if not self._open:
            trio.lowlevel.add_instrument(self)
        self._open.setdefault(trio.lowlevel.current_task(), []).append(name)

    def leave(self) -> None:
        """Note that the calling task ends its innermost block."""
        task = trio.lowlevel.current_task()
        self._open[task].pop()
        if not self._open[task]:
            del self._open[task]
        if not self._open:
            self._receivers.clear()
            trio.lowlevel.remove_instrument(self)

    def before_task_step(self, task: Task) -> None:
        """See what a task that is about to go on has waited for. Trio calls this."""
        if task not in self._open:
            return
        channel = awaited_primitive(task)
        if isinstance(channel, trio.MemoryReceiveChannel):
            name = self._open[task][-1]
            state = channel._state  # Nothing public tells that two channels are clones.
            _, first_task, first_name = self._receivers.setdefault(id(state), (state, task, name))
            if first_task is not task:
                self._report(SharedChannel(first_name, name))
