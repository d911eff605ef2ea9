"""One URL that takes POSTs, and the connections to it."""

import base64
import contextlib
import ssl
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Mapping
from typing import NamedTuple, cast

import httpcore2
import httpx2

from atomic.models.network import Network
from atomic.models.proxies import proxy_for
from atomic.values.reasons import reason
from atomic.values.secrets import hide_keys

_FAILURES = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.ProxyError, httpcore2.UnsupportedProtocol)
_IDLE_SECONDS = 60


class Disconnected(Exception):
    """The connection could not be made, or broke."""


class Response(NamedTuple):
    url: str
    """Without its password or query, so it may be shown."""
    status: int
    headers: Mapping[str, str]
    """By lower-case name."""
    chunks: AsyncIterable[bytes]


def _chunks(response: httpcore2.Response) -> AsyncGenerator[bytes]:
    """`aiter_stream` would put one more generator in each piece's way."""
    return cast("AsyncGenerator[bytes]", aiter(cast("AsyncIterable[bytes]", response.stream)))


class Endpoint:
    """Each request borrows a whole pool: a shared one scans all its connections whenever a request moves."""

    def __init__(self, url: str, tls: Callable[[], ssl.SSLContext]) -> None:
        target = httpx2.URL(url)
        self._url = httpcore2.URL(
            scheme=target.raw_scheme, host=target.raw_host, port=target.port, target=target.raw_path
        )
        self._host, self._shown = target.netloc.decode(), str(target.copy_with(userinfo=b"", query=None))
        self._headers = {"accept-encoding": "identity"}
        if target.userinfo:
            login = base64.b64encode(f"{target.username}:{target.password}".encode())
            self._headers["authorization"] = f"Basic {login.decode()}"
        self._proxy = proxy_for(target, tls)
        self._tls = tls() if target.scheme == "https" else None
        self._idle: list[httpcore2.AsyncConnectionPool] = []
        self._all: list[httpcore2.AsyncConnectionPool] = []

    @contextlib.asynccontextmanager
    async def post(self, headers: Mapping[str, str], body: bytes) -> AsyncIterator[Response]:
        """It follows no redirect, which could take the key elsewhere."""
        pool = self._idle.pop() if self._idle else self._open()
        sent = list({**headers, **self._headers}.items())
        try:
            async with (
                pool.stream("POST", self._url, headers=sent, content=body) as response,
                contextlib.aclosing(_chunks(response)) as chunks,
            ):
                fields = {name.decode().lower(): value.decode("latin-1") for name, value in response.headers}
                yield Response(self._shown, response.status, fields, chunks)
        except _FAILURES as error:
            raise Disconnected(f"The connection to {self._host} failed: {hide_keys(reason(error))}") from None
        finally:
            self._idle.append(pool)

    def _open(self) -> httpcore2.AsyncConnectionPool:
        pool = httpcore2.AsyncConnectionPool(
            self._tls, self._proxy, keepalive_expiry=_IDLE_SECONDS, network_backend=Network()
        )
        self._all.append(pool)
        return pool

    async def aclose(self) -> None:
        for pool in self._all:
            await pool.aclose()
