"""Where other processes' requests arrive: a private Unix socket, and the journal's inbox."""

import contextlib
import functools
import os
import socket
import stat
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from atomic.actors.core import Supervisor, Watched
from atomic.actors.writer import in_thread
from atomic.journal.store import Owner, Store
from atomic.values.errors import WorkflowRunControlError, WorkflowRunStorageError


def socket_folder() -> Path:
    """One fixed place, whatever TMPDIR says, so that every sandbox can hide every socket."""
    return Path(f"/tmp/atomic-{os.getuid()}")


def on_news(store: Store, topic: str, callback: Callable[[], None]) -> Callable[[], None]:
    """Calls back on the event loop when the store may have news on the topic. Returns a function that stops it."""
    token = trio.lowlevel.current_trio_token()

    def listener(heard: str) -> None:
        if heard in ("", topic):
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(callback, idempotent=True)

    return store.watch(listener)


class Endpoint:
    serve: Callable[[trio.SocketStream], Awaitable[None]]
    read_letter: Callable[[bytes], Awaitable[bytes]]

    def __init__(self, store: Store, owner: Owner, supervisor: Supervisor) -> None:
        self._store, self._owner, self._supervisor = store, owner, supervisor
        self._unwatch: Callable[[], None] | None = None
        self._mail = Watched(False)
        self._busy = Watched(0)
        """How many connections and letters it is serving."""

    def open(self) -> None:
        if self._unwatch or self._store.location == ":memory:":
            return
        folder = socket_folder()
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise WorkflowRunControlError(f"{folder} must be a folder of your own, closed to others. Remove it.")
        listening = socket.socket(socket.AF_UNIX)
        listening.bind(str(self._owner.socket))
        listening.listen(1024)
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        self._unwatch = on_news(self._store, self._owner.id, lambda: self._mail.set(True))
        self._supervisor.start(functools.partial(self._accept, listener))
        self._supervisor.start(self._read_inbox)

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        async def counted() -> None:
            try:
                await work()
            finally:
                self._busy.set(self._busy.value - 1)

        self._busy.value += 1
        self._supervisor.start(counted)

    async def _accept(self, listener: trio.SocketListener) -> None:
        async with listener:
            while True:
                try:
                    self._start(functools.partial(self.serve, await listener.accept()))
                except OSError:  # Out of descriptors, for now.
                    await trio.sleep(0.1)

    async def _read_inbox(self) -> None:
        while True:
            await self._mail.until(bool)
            self._mail.value = False
            with contextlib.suppress(WorkflowRunStorageError):
                await self.collect()

    async def collect(self) -> None:
        """Starts on each letter in the inbox, and does not wait for it: it may be waiting for the caller."""

        async def answer(letter_id: str, body: bytes) -> None:
            await in_thread(self._store.reply, letter_id, await self.read_letter(body))

        for letter in await in_thread(self._store.collect, self._owner):
            self._start(functools.partial(answer, *letter))

    async def aclose(self) -> None:
        if self._unwatch:
            self._unwatch()
            Path(str(self._owner.socket)).unlink(missing_ok=True)
        with trio.move_on_after(2):  # The request that ended the last run may be waiting for its reply.
            await self._busy.until(lambda count: not count)
