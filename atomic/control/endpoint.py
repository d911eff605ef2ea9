"""Where other processes' requests arrive: a private Unix socket, and the journal's inbox."""

import contextlib
import functools
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from atomic.actors.core import Supervisor, Watched
from atomic.actors.journal_writer import in_thread
from atomic.journal.store import Owner, Store
from atomic.system.sockets import accept_forever, private_folder
from atomic.values.errors import WorkflowRunStorageError


def on_news(store: Store, topic: str, callback: Callable[[], None], *, certain: bool = False) -> Callable[[], None]:
    """Calls back on the event loop when the store has news on the topic, or may have. Returns what stops it."""
    token = trio.lowlevel.current_trio_token()

    def listener(heard: str) -> None:
        if heard == topic or not (heard or certain):
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(callback, idempotent=True)

    return store.watch(listener)


class Endpoint:
    serve: Callable[[trio.SocketStream], Awaitable[None]]
    read_letter: Callable[[bytes], Awaitable[bytes]]

    def __init__(self, store: Store, owner: Owner, supervisor: Supervisor, on_lapse: Callable[[], None]) -> None:
        self._store, self._owner, self._supervisor, self._on_lapse = store, owner, supervisor, on_lapse
        self._watches: list[Callable[[], None]] = []
        self._mail = Watched(False)
        self._busy = Watched(0)
        """How many connections and letters it is serving."""

    def open(self) -> None:
        if self._watches or self._store.location == ":memory:":
            return
        private_folder()
        listening = socket.socket(socket.AF_UNIX)
        listening.bind(str(self._owner.socket))
        listening.listen(1024)
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        self._watches.append(on_news(self._store, self._owner.id, lambda: self._mail.set(True)))
        self._watches.append(on_news(self._store, "lapsed", self._on_lapse, certain=True))
        self._supervisor.start(functools.partial(accept_forever, listener, self._serve))
        self._supervisor.start(self._read_inbox)

    async def _serve(self, stream: trio.SocketStream) -> None:
        self._start(functools.partial(self.serve, stream))

    def _start(self, work: Callable[[], Awaitable[None]]) -> None:
        async def counted() -> None:
            try:
                await work()
            finally:
                self._busy.set(self._busy.value - 1)

        self._busy.value += 1
        self._supervisor.start(counted)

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
        for unwatch in self._watches:
            unwatch()
        if self._watches:
            Path(str(self._owner.socket)).unlink(missing_ok=True)
        with trio.move_on_after(2):  # The request that ended the last run may be waiting for its reply.
            await self._busy.until(lambda count: not count)
