"""Where other processes' requests arrive: a private Unix socket, and the journal's inbox. Each is a service."""

import contextlib
import functools
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import trio

from atomic.actors.core import Supervisor, Watched
from atomic.actors.core.supervisor import run_service
from atomic.actors.journal_writer import in_thread
from atomic.journal.store import Owner, Store
from atomic.system.sockets import accept_forever, private_folder
from atomic.values.errors import WorkflowRunStorageError

CLOSING_SECONDS = 2.0
"""How long closing waits for replies. The request that ended the last run may still be waiting for its own."""


def on_news(store: Store, topic: str, callback: Callable[[], None], *, certain: bool = False) -> Callable[[], None]:
    """Call back on the event loop when the store has news on a topic, and return a function that stops this.

    A store may say only that something has changed. That counts as news on every topic, unless `certain` is set.
    """
    token = trio.lowlevel.current_trio_token()

    def listener(heard: str) -> None:
        if heard == topic or (not heard and not certain):
            with contextlib.suppress(trio.RunFinishedError):
                token.run_sync_soon(callback, idempotent=True)

    return store.watch(listener)


class LocalServer:
    """Receives the requests for one owner's runs. While its socket is down, senders use the inbox."""

    def __init__(
        self,
        store: Store,
        owner: Owner,
        supervisor: Supervisor,
        diagnose: Callable[[str, str], None],
        *,
        serve_connection: Callable[[trio.SocketStream], Awaitable[None]],
        serve_inbox_request: Callable[[bytes], Awaitable[bytes]],
    ) -> None:
        self._store = store
        self._owner = owner
        self._supervisor = supervisor
        self._diagnose = diagnose
        self._serve_connection = serve_connection
        self._serve_inbox_request = serve_inbox_request
        self._path = Path(str(owner.socket))
        self._listener: trio.SocketListener | None = None
        self._stop_watching: Callable[[], None] | None = None
        self._closed = False
        self._inbox_has_news = Watched(False)
        self._requests_in_progress = Watched(0)

    def open(self) -> None:
        """Start both services. The socket exists when this returns, so that a lease may name it."""
        self._listener = self._bind()
        self._stop_watching = on_news(self._store, self._owner.id, lambda: self._inbox_has_news.set(True))
        for name, work in (("local socket", self._accept_connections), ("inbox", self._read_inbox)):
            self._supervisor.start(functools.partial(run_service, name, work, self._diagnose))

    def _bind(self) -> trio.SocketListener:
        private_folder()
        with contextlib.ExitStack() as on_failure:
            listening = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            listening.bind(str(self._path))
            listening.listen(1024)
            on_failure.pop_all()
        return trio.SocketListener(trio.socket.from_stdlib_socket(listening))

    async def _accept_connections(self) -> None:
        if self._closed and self._listener is None:
            return
        listener = self._listener or self._bind()
        try:
            await accept_forever(listener, self._start_connection)
        finally:
            self._listener = None
            self._path.unlink(missing_ok=True)  # A socket on which nobody listens says that its process has died.

    async def _start_connection(self, stream: trio.SocketStream) -> None:
        self._start_request(functools.partial(self._serve_connection, stream))

    def _start_request(self, work: Callable[[], Awaitable[None]]) -> None:
        """Start work in a task that is not the service's, so that neither's failure ends the other."""

        async def counted() -> None:
            try:
                await work()
            finally:
                self._requests_in_progress.set(self._requests_in_progress.value - 1)

        self._requests_in_progress.value += 1
        self._supervisor.start(counted)

    async def _read_inbox(self) -> None:
        while True:
            await self._inbox_has_news.until(bool)
            self._inbox_has_news.value = False
            try:
                await self.collect()
            except WorkflowRunStorageError:
                continue  # The store has news again when it is back.
            except Exception:
                self._inbox_has_news.value = True  # The restarted service must not wait to be told again.
                raise

    async def collect(self) -> None:
        """Start on each request in the inbox. This does not wait for them, since one may be waiting for the caller."""

        async def answer(request_id: str, body: bytes) -> None:
            reply = await self._serve_inbox_request(body)
            await in_thread(self._store.reply, request_id, reply)

        for request_id, body in await in_thread(self._store.collect, self._owner):
            self._start_request(functools.partial(answer, request_id, body))

    async def aclose(self) -> None:
        """Take no more requests, and give those in progress a moment to finish."""
        self._closed = True
        if self._stop_watching:
            self._stop_watching()
            self._path.unlink(missing_ok=True)
        with trio.move_on_after(CLOSING_SECONDS):
            await self._requests_in_progress.until(lambda count: count == 0)
