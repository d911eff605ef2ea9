"""Refuses requests that are addressed to another site.

Any site can make its own name resolve to this machine, and a browser would then let that site's scripts read the pages.
"""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from atomic.serve.endpoint import is_loopback
from atomic.web.site import Site

_REFUSAL = "This server does not answer to that name. To use the name, set serve.publicUrl in its settings.\n"


class HostCheck:
    """Middleware that admits a request whose Host is loopback, the server's own address, or its public one."""

    def __init__(self, app: ASGIApp, site: Site) -> None:
        self._app = app
        self._names = {urlsplit(url).hostname for url in (site.url, site.public_url) if url}
        # A server on every address does not know its names. It has TLS, and browsers check them by its certificate.
        self._admits_any_name = not site.public_url and bool(self._names & {"0.0.0.0", "::"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._admits(Headers(scope=scope).get("host", "")):
            await self._app(scope, receive, send)
        else:
            await PlainTextResponse(_REFUSAL, 400)(scope, receive, send)

    def _admits(self, header: str) -> bool:
        try:
            name = urlsplit(f"//{header}").hostname
        except ValueError:
            return False
        if name is None or "@" in header:
            return False
        return self._admits_any_name or name in self._names or is_loopback(name)
