"""Sends requests to one URL of a model's API, with httpx2."""

import base64
import contextlib
import importlib.util
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping

import httpcore2
import httpx2
import msgspec

from atomic.models.failures import ConnectionLost, RequestFailed
from atomic.models.network import Network
from atomic.models.protocol import ModelFailed
from atomic.system.proxies import proxy_for
from atomic.values import limits
from atomic.values.reasons import reason
from atomic.values.secrets import MARK, hide_keys

_CONNECT_SECONDS = 30
_IDLE_SECONDS = 60
_ERROR_BODY_BYTES = 64 * 1024

# Only connecting has a timeout here. The caller's stall timeout covers the rest, since keep-alives must not reset it.
_TIMEOUTS = httpx2.Timeout(None, connect=_CONNECT_SECONDS).as_dict()
# A provider's `maxConcurrency` is the only limit on the number of requests.
_POOL_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=_IDLE_SECONDS)


class Response(msgspec.Struct, frozen=True):
    """A response whose body has not been read yet."""

    url: str
    """The request's URL without its password or query, so that it may be shown."""
    http: httpx2.Response
    sent_headers: Mapping[str, str]
    """The request's headers, including those for a proxy."""

    def events(self) -> httpx2.EventSource:
        """Return the server-sent events of the body."""
        self.http.encoding = "utf-8-sig"  # An event stream is always UTF-8, and may begin with a byte order mark.
        return httpx2.EventSource(self.http, max_event_size=limits.STREAM_EVENT_BYTES)

    async def error_text(self) -> str:
        """Return the start of the body. Gateways quote the credentials that they refuse, so those are taken out."""
        data = b""
        async with contextlib.aclosing(self.http.aiter_bytes()) as chunks:
            async for chunk in chunks:
                data += chunk
                if len(data) > _ERROR_BODY_BYTES:
                    break
        text = data.decode(errors="replace")
        for name, value in self.sent_headers.items():
            credential = re.search(r"\S{8,}$", value)
            if credential and re.search("auth|key|token|secret|cookie", name):
                text = text.replace(credential[0], MARK)
        return text


class _DirectTransport(httpx2.AsyncHTTPTransport):
    """httpx2's transport on a `Network`. It has no option for one, so its pool is replaced."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        super().__init__(verify=tls, limits=_POOL_LIMITS)
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=tls,
            max_connections=_POOL_LIMITS.max_connections,
            max_keepalive_connections=_POOL_LIMITS.max_keepalive_connections,
            keepalive_expiry=_POOL_LIMITS.keepalive_expiry,
            network_backend=Network(),
        )


class ApiClient:
    """Posts to one URL, through the proxy that the environment names for it.

    It uses httpx2's transport, and not the `AsyncClient` around that. The client would add only what is unwanted here:
    it can follow redirects, it keeps cookies, and it logs each URL with its query, which may hold a key.
    """

    def __init__(self, url: str, certificates: Callable[[], ssl.SSLContext]) -> None:
        target = _parse_url(url)
        self._url = target.copy_with(userinfo=b"")
        self._shown_url = str(self._url.copy_with(query=None))
        self._route = target.netloc.decode()
        self._headers = {"accept-encoding": "identity"}
        if target.userinfo:
            self._headers["authorization"] = _basic_login(target.username, target.password)

        self._proxy_headers = {}
        proxy = _checked_proxy(target)
        if proxy is not None:
            self._route += f" through the proxy {str(proxy.url).rstrip('/')}"
            if proxy.auth:
                self._proxy_headers["proxy-authorization"] = _basic_login(*proxy.auth)
            if proxy.url.scheme == "https":
                proxy.ssl_context = certificates()

        # Plain HTTP gets a context that trusts nobody, which saves loading the certificates.
        tls = certificates() if target.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._transport: httpx2.AsyncHTTPTransport
        if proxy is None:
            self._transport = _DirectTransport(tls)
        else:
            self._transport = httpx2.AsyncHTTPTransport(verify=tls, proxy=proxy, limits=_POOL_LIMITS)

    @contextlib.asynccontextmanager
    async def post(self, headers: Mapping[str, str], body: bytes) -> AsyncIterator[Response]:
        """Send a request, and give its response. Leaving the block before the body has ended closes the connection.

        A redirect is never followed, because it could take the key elsewhere.

        Raises:
            ConnectionLost: The connection could not be made, or broke inside the block.
            RequestFailed: An event of the stream is over the size limit.
        """
        headers = {**headers, **self._headers}
        request = httpx2.Request("POST", self._url, headers=headers, content=body, extensions={"timeout": _TIMEOUTS})
        try:
            response = await self._transport.handle_async_request(request)
            response.request = request
            async with contextlib.aclosing(response):
                yield Response(self._shown_url, response, headers | self._proxy_headers)
        except httpx2.SSEError:
            megabytes = limits.STREAM_EVENT_BYTES >> 20
            raise RequestFailed("transient", f"An event of the stream is larger than {megabytes} MiB.") from None
        except httpx2.RequestError as error:
            raise ConnectionLost(f"The connection to {self._route} failed: {_describe(error)}") from None

    async def aclose(self) -> None:
        """Close the connections."""
        await self._transport.aclose()


def _parse_url(url: str) -> httpx2.URL:
    with contextlib.suppress(httpx2.InvalidURL, UnicodeError):  # Their messages could quote the password.
        target = httpx2.URL(url)
        if target.scheme in ("http", "https") and target.host:
            return target
    raise ModelFailed(
        "The provider's baseUrl, or its …_BASE_URL variable, must be a URL such as http://127.0.0.1:8080/v1, "
        "with any password percent-encoded."
    )


def _basic_login(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def _describe(error: httpx2.RequestError) -> str:
    """Return sentences that say why a connection failed, and what may help."""
    if isinstance(error, httpx2.ConnectTimeout):
        return f"No answer in {_CONNECT_SECONDS} s."
    cause = hide_keys(reason(error)).rstrip(".")
    if re.search("self.signed|local issuer", cause):
        return f"{cause}. To trust a certificate of your own, set SSL_CERT_FILE."
    return f"{cause}."


def _checked_proxy(target: httpx2.URL) -> httpx2.Proxy | None:
    """Return the proxy through which a URL is reached, if any. Raises `ModelFailed` if it cannot be used."""
    port = target.port or {"http": 80, "https": 443}[target.scheme]
    named = proxy_for(target.scheme, target.raw_host.decode(), port)
    if named is None:
        return None
    try:
        proxy = httpx2.Proxy(named.url)
    except (ValueError, httpx2.InvalidURL):  # Their messages could quote the password.
        raise ModelFailed(f"{named.variable} must be a URL such as http://proxy.example.com:3128.") from None
    if proxy.url.scheme.startswith("socks") and not importlib.util.find_spec("socksio"):
        raise ModelFailed(f"{named.variable} names a SOCKS proxy. To use it: pip install socksio")
    return proxy
