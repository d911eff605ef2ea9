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
from atomic.serve.client_stream import keep_alive
from atomic.serve.endpoint import is_loopback
from atomic.serve.frames import ClientFrames
from atomic.system.jsonrpc import Disconnected, RpcError, Transport
from atomic.values import limits
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, camel, from_json, to_json

_FAILURES_TO_CONNECT = (OSError, ValueError, HandshakeError, trio.TooSlowError, trio.BrokenResourceError)


class RemoteRuntime:
    """A runtime in another process, which `connect` gives. Each of `Runtime`'s operations is a method.

    A run's result has its JSON form, since the workflow's classes are not in this process. A method raises what the
    server's runtime raised, or `Disconnected` if the connection ends, in which case the call may have taken effect.
    """

    def __init__(self, transport: Transport) -> None:
        self._arrivals, self.messages = trio.open_memory_channel[Json](math.inf)
        """Gives each message that is sent to the name from `intercom("register", name=…)`."""
        self._client = Client(transport, others=self._on_notification, backlog=math.inf)

    @property
    def cursor(self) -> int | None:
        """The cursor with which `observe` or `stream` on a later connection misses nothing."""
        return self._client.cursor

    async def _run(self) -> None:
        with self._arrivals:
            await self._client.run()

    async def _on_notification(self, method: str, params: Json) -> None:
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
        """Start a run, and return its id without waiting for it.

        Args:
            workflow: A workflow's name or path on the server. Of a `Workflow`, only its name is sent.
            inputs: The run's inputs, which must have a JSON form.
            **options: The options of the `run` operation.
        """
        name = workflow if isinstance(workflow, str) else workflow.name
        run: RunView = await self.run(name, None if inputs is None else dict(inputs), **options)
        return run.run_id

    async def get_run(self, run_id: str) -> RunView:
        """Return a run's present state, or raise `WorkflowRunNotFoundError`."""
        return from_json(await self._client.call(OPERATIONS["status"], {"runId": run_id}), RunView)

    async def get_stages(self, *args: Any, **kwargs: Any) -> list[NodeView]:
        """Return a run's steps. The arguments are those of `Runtime.get_stages`."""
        stages = OPERATIONS["stages"]
        return list(read_nodes(await self._client.call(stages, stages.request(*args, **kwargs))))

    async def list_runs(self, status: RunFilter = "all", limit: int = 50) -> list[RunView]:
        """Return at most `limit` of the runs that match `status`."""
        runs = await self._client.call(OPERATIONS["status"], {"statusFilter": status, "limit": limit})
        return [from_json(run, RunView) for run in runs]

    async def intercom(self, action: str, **fields: object) -> Json:
        """Call a method of Intercom, and return its result as JSON.

        Args:
            action: `register`, which must come first, or `list`, `join`, `leave`, `send`, `ask`, `reply`, `pending`
                or `status`.
            **fields: The method's parameters, with their names in snake case.
        """
        try:
            request = {camel(name): to_json(value) for name, value in fields.items()}
            return await self._client.peer.call(f"intercom.{action}", request)
        except RpcError as error:
            raise error.typed() from None

    def acting_as(self, _actor: str, **_more: object) -> Self:
        """Return this same runtime, because the server decides who a connection acts as."""
        return self


def _checked_address(url: str) -> urllib.parse.SplitResult:
    """Return the parts of an address. Raises `InvalidInput` if it is malformed, or would expose the token."""
    malformed = f"{url!r} is no websocket address. `atomic serve` prints one, such as ws://127.0.0.1:7340."
    try:
        parts = urllib.parse.urlsplit(url)
        port = parts.port
    except ValueError:
        raise InvalidInput(malformed) from None
    if parts.scheme not in ("ws", "wss") or not parts.hostname or port == 0:
        raise InvalidInput(malformed)
    if parts.scheme == "ws" and not is_loopback(parts.hostname):
        raise InvalidInput(f"{url} would carry the token to another machine unencrypted. Use wss://.")
    return parts


async def _open(
    nursery: trio.Nursery, url: urllib.parse.SplitResult, token: str, tls: ssl.SSLContext | None
) -> WebSocketConnection:
    """Open a websocket, whose reader runs in `nursery`."""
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
            await stream.do_handshake()  # Left to the library, a bad certificate would make it wait for ever.
        headers = [(b"Authorization", f"Bearer {token}".encode())]
        sizes: Any = {"max_message_size": limits.RPC_MESSAGE_BYTES, "receive_buffer_size": None}
        return await wrap_client_stream(nursery, stream, url.netloc, url.path or "/", extra_headers=headers, **sizes)
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise


@contextlib.asynccontextmanager
async def connect(url: str, token: str, *, tls: ssl.SSLContext | None = None) -> AsyncIterator[RemoteRuntime]:
    """Connect to `atomic serve`, and give the block its runtime. Runs go on there after the block has ended.

    Args:
        url: The address that `atomic serve` printed. One on another machine must begin with `wss://`.
        token: The full token, or a limited one.
        tls: What to verify the server with, if the system does not trust its certificate.

    Raises:
        InvalidInput: The address or the token is malformed, or the token would travel unencrypted.
        Forbidden: The server refused the token.
        Disconnected: The server cannot be reached.
    """
    parts = _checked_address(url)
    token = token.strip()
    if not token or not token.isprintable():
        raise InvalidInput("The token must be one line of text.")
    remote = None
    try:
        async with trio.open_nursery() as nursery:
            with trio.fail_after(limits.WEBSOCKET_HANDSHAKE_SECONDS):
                socket = await _open(nursery, parts, token, tls)
            try:
                remote = RemoteRuntime(ClientFrames(socket))
                nursery.start_soon(remote._run)
                yield remote
            finally:
                with trio.move_on_after(1, shield=True):
                    await socket.aclose()
            nursery.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = lone(group)
        if remote is None:
            error = _failure_to_connect(url, error)
        raise error from None


def _failure_to_connect(url: str, error: BaseException) -> BaseException:
    if isinstance(error, ConnectionRejected):
        advice = (error.body or b"").decode(errors="replace").strip()
        return Forbidden(f"{url} refused the connection. {advice}")
    if isinstance(error, _FAILURES_TO_CONNECT):
        cause = error.__cause__ or str(error) or "it did not answer"
        return Disconnected(f"Cannot connect to {url}: {cause}.")
    return error
