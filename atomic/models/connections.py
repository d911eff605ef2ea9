"""The HTTP connections that a catalog's models share."""

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    import ssl

    from atomic.models.endpoint import Endpoint, Response


class Connections:
    def __init__(self) -> None:
        self._endpoints: dict[str, Endpoint] = {}

    def post(self, url: str, headers: Mapping[str, str], body: bytes) -> AbstractAsyncContextManager["Response"]:
        if url not in self._endpoints:
            from atomic.models.endpoint import Endpoint

            self._endpoints[url] = Endpoint(url, self._tls)
        return self._endpoints[url].post(headers, body)

    @functools.cached_property
    def _tls(self) -> "Callable[[], ssl.SSLContext]":
        """Plain HTTP needs no certificates, which take 30 ms to load."""
        import httpx2

        return functools.cache(httpx2.create_ssl_context)

    async def aclose(self) -> None:
        endpoints, self._endpoints = self._endpoints, {}
        with trio.move_on_after(5, shield=True):
            for endpoint in endpoints.values():
                await endpoint.aclose()
