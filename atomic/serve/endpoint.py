"""The websocket endpoint. Whatever one connection does, the others and the runs go on."""

import contextlib
import ipaddress
import ssl
from collections.abc import AsyncIterator, Collection

import attrs
import trio
import wsproto.utilities
from trio_websocket import ConnectionClosed, wrap_server_stream

from atomic.actors.core import lone, unwrapped
from atomic.control.runtime import Runtime
from atomic.serve.access import SUBPROTOCOL, admit, stored_token
from atomic.serve.frames import LimitedFrames
from atomic.serve.visitor import Visitor
from atomic.serve.wire import Wire, keep_alive
from atomic.system.jsonrpc import Disconnected
from atomic.system.sockets import accept_forever
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput

_CLIENTS_FAULTS = (
    Disconnected,
    ConnectionClosed,
    wsproto.utilities.ProtocolError,
    UnicodeError,
    trio.BrokenResourceError,
)


@attrs.define(eq=False)
class Endpoint:
    url: str
    token: str = attrs.field(repr=False)
    _runtime: Runtime
    _origins: Collection[str]
    _tls: ssl.SSLContext | None
    _registered: dict[str, Visitor] = attrs.Factory(dict)
    _connections: int = 0

    async def serve(self, socket: trio.SocketStream) -> None:
        self._connections += 1
        try:
            if self._connections <= limits.WEBSOCKET_CONNECTIONS:
                async with trio.open_nursery() as nursery:
                    if self._tls:  # Any other client is on this machine.
                        keep_alive(socket)
                    wire = Wire(socket, nursery.cancel_scope)
                    secured = self._tls and trio.SSLStream(wire, self._tls, server_side=True, https_compatible=True)
                    await self._converse(secured or wire, nursery)
                    nursery.cancel_scope.cancel()
        except* _CLIENTS_FAULTS:
            pass
        except* Exception as group:
            self._runtime.host.services.diagnose("endpoint", repr(lone(group)))
        finally:
            self._connections -= 1
            socket.socket.close()

    async def _converse(self, stream: trio.abc.Stream, nursery: trio.Nursery) -> None:
        nursery.cancel_scope.relative_deadline = limits.WEBSOCKET_HANDSHAKE_SECONDS
        request = await wrap_server_stream(
            nursery, stream, max_message_size=limits.WEBSOCKET_FRAME_BYTES, receive_buffer_size=1 << 16
        )
        access = admit(self.token, self._origins, request.headers, request.proposed_subprotocols)
        if isinstance(access, tuple):
            return await request.reject(access[0], body=f"{access[1]}\n".encode())
        socket = await request.accept(subprotocol=SUBPROTOCOL if SUBPROTOCOL in request.proposed_subprotocols else None)
        nursery.cancel_scope.relative_deadline = float("inf")
        frames = LimitedFrames(socket, stream if isinstance(stream, Wire) else None)
        await Visitor(self._runtime, access, self._registered).serve(frames)
        with trio.move_on_after(1):
            await socket.aclose()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@contextlib.asynccontextmanager
async def open_endpoint(
    runtime: Runtime,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    origins: Collection[str] = (),
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[Endpoint]:
    """Serves the runtime until the block ends. `origins` are the web pages that may connect."""
    if not (tls or is_loopback(host)):
        raise InvalidInput(f"{host!r} can be reached from other machines, so it needs TLS: give --cert and --key.")
    token, host = stored_token(), "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listeners = await trio.open_tcp_listeners(port, host=host)
    except OSError as error:
        raise AtomicError(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port.") from None
    place = f"[{host}]" if ":" in host else host
    url = f"{'wss' if tls else 'ws'}://{place}:{listeners[0].socket.getsockname()[1]}"
    endpoint = Endpoint(url, token, runtime, origins, tls)
    with unwrapped():
        async with trio.open_nursery() as nursery:
            for listener in listeners:
                nursery.start_soon(accept_forever, listener, endpoint.serve)
            yield endpoint
            nursery.cancel_scope.cancel()
