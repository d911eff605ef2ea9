"""The HTTP connections that a catalog's models share."""

import functools
import os
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import trio

from atomic.models.protocol import ModelFailed

if TYPE_CHECKING:
    import ssl

    from atomic.models.endpoint import Endpoint, Response


def _certificates() -> "ssl.SSLContext":
    import httpx2

    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        path = os.environ.get("SSL_CERT_FILE")
        raise ModelFailed(f"SSL_CERT_FILE must name a file of PEM certificates, and is {path!r}: {error}") from None


class Connections:
    def __init__(self) -> None:
        self._endpoints: dict[str, Endpoint] = {}
        self._tls = functools.cache(_certificates)  # Plain HTTP needs none, and they take 30 ms to load.

    def post(self, url: str, headers: Mapping[str, str], body: bytes) -> AbstractAsyncContextManager["Response"]:
        if url not in self._endpoints:
            from atomic.models.endpoint import Endpoint

            self._endpoints[url] = Endpoint(url, self._tls)
        return self._endpoints[url].post(headers, body)

    async def aclose(self) -> None:
        endpoints, self._endpoints = self._endpoints, {}
        with trio.move_on_after(5, shield=True):
            for endpoint in endpoints.values():
                await endpoint.aclose()
