"""`atomic.connect`: a runtime in another process, with the same methods."""

import contextlib
import functools
import math
import ssl
import urllib.parse
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any, Self

import trio
from trio_websocket import ConnectionRejected, HandshakeError, WebSocketConnection, wrap_client_stream

from atomic.actors.core import lone
from atomic.authoring.definition import Workflow
from atomic.control.node_views import NodeView, read_nodes
from atomic.control.operations.inspection import RunFilter
from atomic.control.rpc import Client
from atomic.control.table import OPERATIONS, Operation
from atomic.control.views import RunView
from atomic.serve.access import Forbidden
from atomic.serve.endpoint import is_loopback
from atomic.serve.frames import Frames
from atomic.serve.wire import keep_alive
from atomic.system.jsonrpc import Disconnected, RpcError, Transport
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, camel, from_json, to_json

_FAILURES_TO_CONNECT = (OSError, ValueError, HandshakeError, trio.TooSlowError, trio.BrokenResourceError)


class RemoteRuntime:
    """Every operation of the table is a method. A result has its JSON form, since the workflow is not here."""

    def __init__(self, transport: Transport) -> None:
        self._arrivals, self.messages = trio.open_memory_channel[Json](math.inf)
        """After `intercom("register", name=…)`, what is sent to that name."""
        self._client = Client(transport, others=self._notice, backlog=math.inf)

    @property
    def cursor(self) -> int | None:
        """Give it to `observe` or `stream` on the next connection, and nothing is missed."""
        return self._client.cursor

    async def _run(self) -> None:
        with self._arrivals:
            await self._client.run()

    async def _notice(self, method: str, params: Json) -> None:
        if method == "intercom.message":
            self._arrivals.send_nowait(params)

    def __getattr__(self, name: str) -> Any:
        for operation in OPERATIONS.values():
            if operation.function.__name__ == name:
                call = trio.as_safe_channel(self._items) if operation.streams else self._call
                return functools.partial(call, operation)
        raise AttributeError(f"A runtime at the end of a connection has no {name!r}.")

    async def _call(self, operation: Operation, /, *args: Any, **kwargs: Any) -> Any:
        return operation.reply(await self._client.call(operation, operation.request(*args, **kwargs)))

    async def _items(
        self, operation: Operation, /, *args: Any, cursor: int | None = None, **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        request = operation.request(*args, **kwargs) | {"cursor": cursor}
        async with contextlib.aclosing(self._client.items(operation, request)) as items:
            async for item in items:
                yield item

    async def start(
        self, workflow: Workflow[Any] | str, inputs: Mapping[str, object] | None = None, **options: Any
    ) -> str:
        """The server finds the workflow by its name."""
        name = workflow if isinstance(workflow, str) else workflow.name
        run: RunView = await self.run(name, None if inputs is None else dict(inputs), **options)
        return run.run_id

    async def get_run(self, run_id: str) -> RunView:
        return from_json(await self._client.call(OPERATIONS["status"], {"runId": run_id}), RunView)

    async def get_stages(self, *args: Any, **kwargs: Any) -> list[NodeView]:
        stages = OPERATIONS["stages"]
        return list(read_nodes(await self._client.call(stages, stages.request(*args, **kwargs))))

    async def list_runs(self, status: RunFilter = "all", limit: int = 50) -> list[RunView]:
        runs = await self._client.call(OPERATIONS["status"], {"statusFilter": status, "limit": limit})
        return [from_json(run, RunView) for run in runs]

    async def intercom(self, action: str, **fields: object) -> Json:
        """`register`, `list`, `join`, `leave`, `send`, `ask`, `reply`, `pending` or `status`."""
        try:
            request = {camel(name): to_json(value) for name, value in fields.items()}
            return await self._client.peer.call(f"intercom.{action}", request)
        except RpcError as error:
            raise error.typed() from None

    def acting_as(self, _actor: str, **_more: object) -> Self:
        """The server decides who a connection is."""
        return self


async def _open(
    nursery: trio.Nursery, url: urllib.parse.SplitResult, token: str, tls: ssl.SSLContext | None
) -> WebSocketConnection:
    """TLS has its handshake here, because the library would wait for ever after a bad certificate."""
    stream: trio.abc.Stream
    if url.scheme == "ws":
        stream = await trio.open_tcp_stream(str(url.hostname), url.port or 80)
    else:
        stream = await trio.open_ssl_over_tcp_stream(
            str(url.hostname), url.port or 443, ssl_context=tls, https_compatible=True
        )
        keep_alive(stream.transport_stream)
    try:
        if isinstance(stream, trio.SSLStream):
            await stream.do_handshake()
        headers = [(b"Authorization", f"Bearer {token}".encode())]
        sizes: Any = {"max_message_size": limits.RPC_MESSAGE_BYTES, "receive_buffer_size": None}
        return await wrap_client_stream(nursery, stream, url.netloc, url.path or "/", extra_headers=headers, **sizes)
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise


@contextlib.asynccontextmanager
async def connect(url: str, token: str, *, tls: ssl.SSLContext | None = None) -> AsyncIterator[RemoteRuntime]:
    """Connects to `atomic serve`. `tls` is for a certificate that the system does not trust."""
    parts = urllib.parse.urlsplit(url)
    if parts.scheme not in ("ws", "wss") or not parts.hostname:
        raise InvalidInput(f"{url!r} is no websocket address. `atomic serve` prints one, such as ws://127.0.0.1:7340.")
    if parts.scheme == "ws" and not is_loopback(parts.hostname):
        raise InvalidInput(f"{url} would carry the token to another machine unencrypted. Use wss://.")
    if not (token := token.strip()) or not token.isprintable():
        raise InvalidInput("The token must be one line of text.")
    remote = None
    try:
        async with trio.open_nursery() as nursery:
            with trio.fail_after(limits.WEBSOCKET_HANDSHAKE_SECONDS):
                socket = await _open(nursery, parts, token, tls)
            try:
                nursery.start_soon((remote := RemoteRuntime(Frames(socket)))._run)
                yield remote
            finally:
                with trio.move_on_after(1, shield=True):
                    await socket.aclose()
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = lone(group)
        if remote is None and isinstance(error, ConnectionRejected):
            error = Forbidden(f"{url} refused the connection. {(error.body or b'').decode(errors='replace').strip()}")
        elif remote is None and isinstance(error, _FAILURES_TO_CONNECT):
            error = Disconnected(f"Cannot connect to {url}: {error.__cause__ or str(error) or 'it did not answer'}.")
        raise error from None
