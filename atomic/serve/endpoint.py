"""The websocket endpoint. Whatever one connection does, the others and the runs go on."""

import contextlib
import ipaddress
import math
import ssl
from collections.abc import AsyncIterator, Collection

import attrs
import trio
import wsproto.utilities
from trio_websocket import ConnectionClosed, wrap_server_stream
from wsproto.frame_protocol import CloseReason

from atomic.actors.core import lone, unwrapped
from atomic.control.runtime import Runtime
from atomic.serve.access import SUBPROTOCOL, Refusal, admit, stored_token
from atomic.serve.client_stream import ClientStream, keep_alive
from atomic.serve.frames import ServerFrames
from atomic.serve.visitor import Visitor
from atomic.system.jsonrpc import Disconnected
from atomic.system.sockets import accept_forever
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput

_CAUSED_BY_CLIENT = (
    Disconnected,
    ConnectionClosed,
    wsproto.utilities.ProtocolError,
    UnicodeError,
    trio.BrokenResourceError,
)


@attrs.define(eq=False)
class WebSocketEndpoint:
    """A runtime that is being served at `url`, to clients that have `token` or one made from it."""

    url: str
    token: str = attrs.field(repr=False)
    _runtime: Runtime
    _origins: Collection[str]
    _tls: ssl.SSLContext | None
    _registered: dict[str, Visitor] = attrs.Factory(dict)
    _connections: int = 0

    async def serve(self, socket: trio.SocketStream) -> None:
        """Serve one client until either side ends the connection. No error leaves this function."""
        if self._connections >= limits.WEBSOCKET_CONNECTIONS:
            socket.socket.close()
            return
        connection = trio.CancelScope()
        stream = ClientStream(self._secured(socket), connection)
        code = CloseReason.GOING_AWAY  # This stands if the endpoint itself is cancelled.
        self._connections += 1
        try:
            with connection:
                async with trio.open_nursery() as nursery:
                    await self._serve_websocket(stream, nursery)
                    nursery.cancel_scope.cancel()
            code = CloseReason.NORMAL_CLOSURE
        except* _CAUSED_BY_CLIENT:
            code = CloseReason.PROTOCOL_ERROR
        except* Exception as group:
            code = CloseReason.INTERNAL_ERROR
            self._runtime.host.services.diagnose("endpoint", repr(lone(group)))
        finally:
            self._connections -= 1
            await stream.close_with(code, "The server is stopping." if code is CloseReason.GOING_AWAY else None)

    def _secured(self, socket: trio.SocketStream) -> trio.abc.Stream:
        if not self._tls:
            return socket
        keep_alive(socket)  # Only a client that uses TLS can be on another machine.
        return trio.SSLStream(socket, self._tls, server_side=True, https_compatible=True)

    async def _serve_websocket(self, stream: ClientStream, nursery: trio.Nursery) -> None:
        nursery.cancel_scope.relative_deadline = limits.WEBSOCKET_HANDSHAKE_SECONDS
        request = await wrap_server_stream(
            nursery, stream, max_message_size=limits.WEBSOCKET_FRAME_BYTES, receive_buffer_size=1 << 16
        )
        access = admit(self.token, self._origins, request.headers, request.proposed_subprotocols)
        if isinstance(access, Refusal):
            await request.reject(access.status, body=f"{access.advice}\n".encode())
            return
        subprotocol = SUBPROTOCOL if SUBPROTOCOL in request.proposed_subprotocols else None
        stream.websocket = await request.accept(subprotocol=subprotocol)
        nursery.cancel_scope.deadline = math.inf
        await Visitor(self._runtime, access, self._registered).serve(ServerFrames(stream.websocket, stream))


def is_loopback(host: str) -> bool:
    """Return whether a name or an address can be reached only from this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


async def listen(
    host: str, port: int, tls: ssl.SSLContext | None, *, option: str
) -> tuple[list[trio.SocketListener], str]:
    """Listen on a port, and return the listeners with their address as a URL has it. `option` sets the port.

    Raises `InvalidInput` if the address needs TLS, and `AtomicError` if the port cannot be listened on.
    """
    if not (tls or is_loopback(host)):
        raise InvalidInput(f"{host!r} can be reached from other machines, so it needs TLS: give --cert and --key.")
    if host.lower() == "localhost":
        host = "127.0.0.1"
    try:
        listeners = await trio.open_tcp_listeners(port, host=host)
    except OSError as error:
        raise AtomicError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another {option}.") from None
    url_host = f"[{host}]" if ":" in host else host
    return listeners, f"{url_host}:{listeners[0].socket.getsockname()[1]}"


@contextlib.asynccontextmanager
async def open_endpoint(
    runtime: Runtime,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    origins: Collection[str] = (),
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[WebSocketEndpoint]:
    """Serve the runtime until the block ends, when each connection is closed with code 1001.

    Args:
        runtime: The runtime whose operations and Intercom are served.
        host: The address to listen on. Any but loopback needs `tls`.
        port: The port to listen on, or 0 for any free one.
        origins: The origins of the web pages that may connect.
        tls: The server's certificate and key.

    Raises:
        InvalidInput: The address needs TLS.
        AtomicError: The port cannot be listened on, or the token file cannot be used.
    """
    token = stored_token()
    listeners, address = await listen(host, port, tls, option="--port")
    scheme = "wss" if tls else "ws"
    endpoint = WebSocketEndpoint(f"{scheme}://{address}", token, runtime, origins, tls)
    with unwrapped():
        async with trio.open_nursery() as nursery:
            for listener in listeners:
                nursery.start_soon(accept_forever, listener, endpoint.serve)
            yield endpoint
            nursery.cancel_scope.cancel()
