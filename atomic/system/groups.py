"""A process group, and the pipes that its members share."""

import contextlib
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import msgspec
import trio

from atomic.system import watcher

Sink: TypeAlias = Callable[[bytes], Awaitable[None]]
T = TypeVar("T")

GRACE = 1.0
"""The seconds between asking a process to stop and killing it."""
_LARGEST_PIPE = 2**20


async def read_until(done: Callable[[], Awaitable[T]], sinks: Mapping[Any, Sink]) -> T:
    """Give each pipe's output to its sink until `done` returns, even if some process keeps the pipe open."""

    async def pump(pipe: trio.abc.ReceiveStream) -> None:
        async for chunk in pipe:
            with trio.CancelScope(shield=True):
                await sinks[pipe](bytes(chunk))

    async with trio.open_nursery() as nursery:
        for pipe in sinks:
            nursery.start_soon(pump, pipe)
        result = await done()
        nursery.cancel_scope.cancel()
    for pipe, sink in sinks.items():
        with contextlib.suppress(BlockingIOError):
            await sink(os.read(pipe.fileno(), _LARGEST_PIPE))
    return result


class ProcessGroup(msgspec.Struct, eq=False):
    """A process, and all that it started."""

    leader: trio.Process

    def signal(self, number: int) -> bool:
        """Send a signal to every member, and return whether the group was there."""
        return watcher.signal_group(self.leader.pid, number, leaderless=self.leader.returncode is not None)

    def is_alive(self) -> bool:
        """Return whether any member has yet to exit."""
        if not self.signal(0):
            return False
        if sys.platform != "linux":
            return True
        # Linux counts the dead until init reaps them, which in a container may be never.
        return any(self._is_living_member(int(name)) for name in os.listdir("/proc") if name.isdigit())

    def _is_living_member(self, pid: int) -> bool:
        try:
            if os.getpgid(pid) != self.leader.pid:
                return False
            state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1]
            return state not in b"ZX"  # A zombie, or dead.
        except OSError:
            return False

    async def emptied(self) -> None:
        """Wait until every member has exited."""
        await self.leader.wait()
        pause = 0.001
        while self.is_alive():
            await trio.sleep(pause)
            pause = min(pause * 1.5, 1)

    async def stop(self) -> None:
        """Terminate the group, kill what is left after `GRACE`, and close its pipes, even if cancelled."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.signal(number):
                with trio.move_on_after(GRACE, shield=True):
                    await self.emptied()
        for pipe in (self.leader.stdin, self.leader.stdout, self.leader.stderr):
            if isinstance(pipe, trio.lowlevel.FdStream):
                pipe.close()
