"""One URL that takes POSTs, and the connections to it."""

import base64
import contextlib
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Mapping
from typing import NamedTuple, cast

import httpcore2
import httpx2

from atomic.models.network import Network
from atomic.models.protocol import ModelFailed
from atomic.models.proxies import proxy_for
from atomic.values.reasons import reason
from atomic.values.secrets import hide_keys

_FAILURES = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.ProxyError, httpx2.DecodingError)
_IDLE_SECONDS = 60
_ERROR_LIMIT = 64 * 1024


class Disconnected(Exception):
    """The connection could not be made, or broke."""


class Response(NamedTuple):
    url: str
    """Without its password or query, so it may be shown."""
    status: int
    headers: Mapping[str, str]
    """By lower-case name."""
    chunks: AsyncIterable[bytes]
    sent: Mapping[str, str]
    """The request's headers, a proxy's included."""

    async def error_text(self) -> str:
        """The start of the body. Gateways quote the credentials that they refuse, so those are taken out."""
        data = b""
        async for chunk in self.chunks:
            if len(data := data + chunk) > _ERROR_LIMIT:
                break
        text = data.decode(errors="replace")
        for name, value in self.sent.items():
            if re.search("auth|key|token|secret|cookie", name) and (secret := re.search(r"\S{8,}$", value)):
                text = text.replace(secret[0], "[redacted]")
        return text


def _chunks(response: httpcore2.Response, headers: Mapping[str, str]) -> AsyncGenerator[bytes]:
    """`aiter_stream` would put one more generator in each piece's way. Some gateways compress unasked."""
    stream = cast("AsyncIterable[bytes]", response.stream)
    if "content-encoding" in headers:
        return httpx2.Response(response.status, headers=response.headers, content=stream).aiter_bytes()
    return cast("AsyncGenerator[bytes]", aiter(stream))


def _parse(url: str) -> httpx2.URL:
    with contextlib.suppress(httpx2.InvalidURL, UnicodeError):  # Its message could quote the password.
        if (target := httpx2.URL(url)).scheme in ("http", "https") and target.host:
            return target
    raise ModelFailed(
        "The provider's baseUrl, or its …_BASE_URL variable, must be a URL such as http://127.0.0.1:8080/v1, "
        "with any password percent-encoded."
    )


class Endpoint:
    """Each request borrows a whole pool: a shared one scans all its connections whenever a request moves."""

    def __init__(self, url: str, tls: Callable[[], ssl.SSLContext]) -> None:
        target = _parse(url)
        self._url = httpcore2.URL(
            scheme=target.raw_scheme, host=target.raw_host, port=target.port, target=target.raw_path
        )
        self._route, self._shown = target.netloc.decode(), str(target.copy_with(userinfo=b"", query=None))
        self._headers = {"accept-encoding": "identity"}
        if target.userinfo:
            login = base64.b64encode(f"{target.username}:{target.password}".encode())
            self._headers["authorization"] = f"Basic {login.decode()}"
        self._proxy, self._for_proxy = proxy_for(target, tls), {}
        if self._proxy:
            self._route += f" through the proxy {bytes(self._proxy.url).decode().rstrip('/')}"
            self._for_proxy = {name.decode().lower(): value.decode() for name, value in self._proxy.headers}
        self._tls = tls() if target.scheme == "https" else None
        self._idle: list[httpcore2.AsyncConnectionPool] = []
        self._all: list[httpcore2.AsyncConnectionPool] = []

    @contextlib.asynccontextmanager
    async def post(self, headers: Mapping[str, str], body: bytes) -> AsyncIterator[Response]:
        """It follows no redirect, which could take the key elsewhere."""
        pool = self._idle.pop() if self._idle else self._open()
        sent = {**headers, **self._headers}
        try:
            async with pool.stream("POST", self._url, headers=list(sent.items()), content=body) as response:
                fields = {name.decode().lower(): value.decode("latin-1") for name, value in response.headers}
                async with contextlib.aclosing(_chunks(response, fields)) as chunks:
                    yield Response(self._shown, response.status, fields, chunks, sent | self._for_proxy)
        except _FAILURES as error:
            cause = hide_keys(reason(error))
            untrusted = re.search("self.signed|local issuer", cause)
            advice = " To trust a certificate of your own, set SSL_CERT_FILE." if untrusted else ""
            raise Disconnected(f"The connection to {self._route} failed: {cause.rstrip('.')}.{advice}") from None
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
