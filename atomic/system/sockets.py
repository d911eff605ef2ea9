"""The folder of the user's Unix sockets, and serving on a listener."""

import contextlib
import os
import socket
import stat
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import NoReturn

import trio

from atomic.values.errors import WorkflowRunControlError

STAGE_SOCKET = "ATOMIC_STAGE_SOCKET"
"""The variable that tells an agent's shell where its stage listens."""

_MOST_ACCEPTED_AT_ONCE = 32


def socket_folder() -> Path:
    """Return the sockets' folder. It ignores TMPDIR, so that every sandbox can hide every socket."""
    return Path(f"/tmp/atomic-{os.getuid()}")


def private_folder() -> Path:
    """Make and return the sockets' folder, and refuse one that another user could have prepared."""
    folder = socket_folder()
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise WorkflowRunControlError(f"{folder} must be a folder of your own, closed to others. Remove it.")
    return folder


async def accept_forever(
    listener: trio.SocketListener, serve: Callable[[trio.SocketStream], Awaitable[None]]
) -> NoReturn:
    """Serve each connection in a task of its own. The listener is closed when this is cancelled, or `serve` raises."""
    async with listener, trio.open_nursery() as nursery:
        while True:
            try:
                nursery.start_soon(serve, await listener.accept())
                for stream in _already_waiting(listener):
                    nursery.start_soon(serve, stream)
            except OSError:  # Out of descriptors, for now.
                await trio.sleep(0.1)
    raise AssertionError


def _already_waiting(listener: trio.SocketListener) -> Iterator[trio.SocketStream]:
    """Accept the next few connections, as far as they need no wait.

    Trio accepts one in each pass of its scheduler, so a process that is busy with runs would fall behind its clients.
    """
    with contextlib.suppress(BlockingIOError), socket.socket(fileno=os.dup(listener.socket.fileno())) as plain:
        plain.setblocking(False)
        for _ in range(_MOST_ACCEPTED_AT_ONCE):
            connection, _address = plain.accept()
            yield trio.SocketStream(trio.socket.from_stdlib_socket(connection))
