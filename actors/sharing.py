"""Sees when a body's tasks share one of Trio's channels or locks, whose order the journal does not record."""

import traceback
from collections.abc import Callable, Iterator
from types import FrameType

import trio
from trio.lowlevel import Task

from atomic.journal.events import RecordedError
from atomic.values.errors import NotReplayable

_PRIMITIVES = (trio.Semaphore, trio.Lock, trio.StrictFIFOLock, trio.CapacityLimiter, trio.MemoryReceiveChannel)


def primitive_in_use(body: Task) -> str | None:
    """Return the class of a semaphore, lock or channel that the author's code has in one of a body's tasks, if any."""
    for frame in _frames_of(body):
        if frame.f_globals.get("__name__", "").partition(".")[0] in ("atomic", "trio", "contextlib"):
            continue
        named_globals = (frame.f_globals.get(name) for name in frame.f_code.co_names)
        for value in (*frame.f_locals.values(), *named_globals):
            if isinstance(value, _PRIMITIVES):
                return f"trio.{type(value).__name__}"
    return None


def _frames_of(task: Task) -> Iterator[FrameType]:
    """Yield the frames of a task, and of all the tasks below it."""
    if task is trio.lowlevel.current_task():
        outermost = task.coro.cr_frame
        for frame, _line in traceback.walk_stack(None):
            yield frame
            if frame is outermost:
                break
    else:
        yield from (frame for frame, _line in task.iter_await_frames())
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from _frames_of(child)


def _awaited_channel(task: Task) -> trio.MemoryReceiveChannel[object] | None:
    """Return the channel from which a suspended task is receiving, if it is."""
    for frame, _line in task.iter_await_frames():
        if frame.f_code.co_name == "receive" and isinstance(frame.f_locals.get("self"), trio.MemoryReceiveChannel):
            channel: trio.MemoryReceiveChannel[object] = frame.f_locals["self"]
            return channel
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
        if channel := _awaited_channel(task):
            name = self._open[task][-1]
            state = channel._state  # Nothing public tells that two channels are clones.
            _, first_task, first_name = self._receivers.setdefault(id(state), (state, task, name))
            if first_task is not task:
                self._report(SharedChannel(first_name, name))
