"""Listens for the requests of browsers and webhooks."""

import contextlib
import ssl
from collections.abc import AsyncIterator

import trio
from starlette.applications import Starlette

from atomic.actors.core import unwrapped
from atomic.control.runtime import Runtime
from atomic.notifications.addresses import announcing, public_url
from atomic.serve.access import stored_token
from atomic.serve.endpoint import listen
from atomic.system.http_server import serve_asgi
from atomic.values import limits
from atomic.web.app import make_app
from atomic.web.site import Site, TakeUp


@contextlib.asynccontextmanager
async def open_web(
    runtime: Runtime, *, host: str = "127.0.0.1", port: int = 0, tls: ssl.SSLContext | None = None
) -> AsyncIterator[Site]:
    """Serve the runtime's pages and webhooks until the block ends.

    Args:
        runtime: The runtime whose runs are shown and started.
        host: The address to listen on. Any but loopback needs `tls`.
        port: The port to listen on, or 0 for any free one.
        tls: The server's certificate and key.

    Raises:
        InvalidInput: The address needs TLS.
        AtomicError: The port cannot be listened on, or the token file or `serve.publicUrl` cannot be used.
    """
    token = stored_token()
    public = public_url(runtime.host.settings)
    listeners, address = await listen(host, port, tls, option="--web-port")
    scheme = "https" if tls else "http"
    site = Site(runtime, f"{scheme}://{address}", public, token)
    app = make_app(site, webhooks=True)
    with announcing(runtime.host.settings, runtime.host.store, site.url):
        async with _serving(app, listeners, tls):
            yield site


@contextlib.asynccontextmanager
async def open_own_pages(runtime: Runtime, take_up: TakeUp, *, port: int = 0) -> AsyncIterator[Site]:
    """Serve only the pages, to the person at this machine, until the block ends. No notice links to them."""
    token = stored_token()
    listeners, address = await listen("127.0.0.1", port, None, option="--port")
    site = Site(runtime, f"http://{address}", None, token, take_up)
    async with _serving(make_app(site, webhooks=False), listeners, None):
        yield site


@contextlib.asynccontextmanager
async def _serving(
    app: Starlette, listeners: list[trio.SocketListener], tls: ssl.SSLContext | None
) -> AsyncIterator[None]:
    with unwrapped():
        async with trio.open_nursery() as nursery:
            for listener in listeners:
                nursery.start_soon(serve_asgi, listener, app, tls, limits.WEBSOCKET_CONNECTIONS)
            yield
            nursery.cancel_scope.cancel()
