"""The HTTP connections that a catalog's models share."""

import functools
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import trio

from atomic.system.certificates import trusted_certificates

if TYPE_CHECKING:
    from atomic.models.client import ApiClient, Response

_CLOSING_SECONDS = 5


class Connections:
    """Keeps one client for each URL that has been sent a request."""

    def __init__(self) -> None:
        self._clients: dict[str, ApiClient] = {}
        self._certificates = functools.cache(trusted_certificates)  # They take 30 ms to load.

    def post(self, url: str, headers: Mapping[str, str], body: bytes) -> AbstractAsyncContextManager["Response"]:
        """Return a context manager that sends a request and gives its response. See `ApiClient.post`."""
        if url not in self._clients:
            from atomic.models.client import ApiClient  # httpx2 loads slowly, and listing models does not need it.

            self._clients[url] = ApiClient(url, self._certificates)
        return self._clients[url].post(headers, body)

    async def aclose(self) -> None:
        """Close every connection, even if the caller has been cancelled."""
        clients = self._clients.values()
        self._clients = {}
        with trio.move_on_after(_CLOSING_SECONDS, shield=True):
            for client in clients:
                await client.aclose()
