"""The HTTP connections that a catalog's models share."""

import functools
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING

import trio

from atomic.system.certificates import trusted_certificates

if TYPE_CHECKING:
    from atomic.models.endpoint import Endpoint, Response


class Connections:
    def __init__(self) -> None:
        self._endpoints: dict[str, Endpoint] = {}
        self._tls = functools.cache(trusted_certificates)  # Plain HTTP needs none, and they take 30 ms to load.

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
