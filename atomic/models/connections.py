"""The HTTP connections that a catalog's models share."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    import ssl

    import httpx2

_LOCAL = ("localhost", "127.0.0.1", "::1")


class Connections:
    """Each request borrows a whole client: one shared pool scans all its connections whenever a request moves."""

    def __init__(self) -> None:
        self._idle: defaultdict[str, list[httpx2.AsyncClient]] = defaultdict(list)
        self._all: list[httpx2.AsyncClient] = []

    @contextlib.asynccontextmanager
    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> AsyncIterator["httpx2.Response"]:
        """It follows no redirect, which could take the key elsewhere."""
        idle = self._idle[url]
        client = idle.pop() if idle else self._open(url)
        try:
            async with client.stream("POST", url, headers=headers, content=body) as response:
                yield response
        finally:
            idle.append(client)

    @functools.cached_property
    def _tls(self) -> "ssl.SSLContext":
        import httpx2

        return httpx2.create_ssl_context()

    def _open(self, url: str) -> "httpx2.AsyncClient":
        import ssl

        import httpx2

        target = httpx2.URL(url)
        local = target.host in _LOCAL  # A proxy cannot reach this machine's own servers.
        plain = local and target.scheme == "http"  # It needs no certificates, which take 30 ms to load.
        client = httpx2.AsyncClient(
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if plain else self._tls,
            trust_env=not local,
            timeout=httpx2.Timeout(None, connect=30),
            limits=httpx2.Limits(keepalive_expiry=60),
        )
        self._all.append(client)
        return client

    async def aclose(self) -> None:
        clients, self._all = self._all, []
        self._idle.clear()
        with trio.move_on_after(5, shield=True):
            for client in clients:
                await client.aclose()
