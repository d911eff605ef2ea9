"""Opens a connection to a listed host: directly, or through the proxy that the user's environment names."""

import base64
import contextlib
import ssl
from collections.abc import Sequence
from urllib.parse import SplitResult, unquote, urlsplit

import attrs
import h11
import trio

from atomic.sandbox.allow_list import AllowList
from atomic.system.proxies import proxy_for

_CONNECT_SECONDS = 30
_ONE_ADDRESS_SECONDS = 8
_PROXY_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}
_SOCKS_ADDRESS_BYTES = {1: 4, 4: 16}
"""The length of an address in a SOCKS reply, by its type. The one other type is a name that follows its length."""


@attrs.frozen
class Upstream:
    """A connection on the way to a host."""

    stream: trio.abc.Stream
    proxy_headers: Sequence[tuple[bytes, bytes]] | None = None
    """If the connection is to an HTTP proxy, which is to be sent the request itself, the headers to add."""


async def connect(allowed: AllowList, host: str, port: int, *, tunnel: bool) -> Upstream:
    """Connect towards a host, or raise `HostRefused` or `OSError`. A tunnel carries any bytes, and not only HTTP."""
    with trio.move_on_after(_CONNECT_SECONDS):
        proxy = proxy_for("https" if tunnel else "http", host, port)
        if proxy is None:
            return Upstream(await _connect_to_any(await allowed.addresses(host, port), port))
        with contextlib.suppress(OSError):  # Behind a proxy, often only the proxy can look up outside names.
            await allowed.addresses(host, port)
        return await _connect_through(urlsplit(proxy.url), host, port, tunnel=tunnel)
    raise OSError(f"there was no answer in {_CONNECT_SECONDS} seconds")


async def _connect_to_any(addresses: Sequence[str], port: int) -> trio.SocketStream:
    errors = []
    for address in addresses:
        with trio.move_on_after(_ONE_ADDRESS_SECONDS):
            try:
                return await trio.open_tcp_stream(address, port)
            except OSError as error:
                errors.append(error)
    raise errors[0] if errors else OSError("it did not answer")


async def _connect_through(proxy: SplitResult, host: str, port: int, *, tunnel: bool) -> Upstream:
    if proxy.scheme not in _PROXY_PORTS or not proxy.hostname:
        raise OSError(f"the user's proxy must be a URL with one of these schemes: {', '.join(_PROXY_PORTS)}")
    user = unquote(proxy.username or "").encode()
    password = unquote(proxy.password or "").encode()
    headers = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(user + b":" + password))] if user else []
    stream: trio.abc.Stream = await trio.open_tcp_stream(proxy.hostname, proxy.port or _PROXY_PORTS[proxy.scheme])
    try:
        if proxy.scheme == "https":
            context = ssl.create_default_context()
            stream = trio.SSLStream(stream, context, server_hostname=proxy.hostname, https_compatible=True)
        if proxy.scheme.startswith("socks"):
            await _open_socks_tunnel(stream, host, port, user, password)
        elif tunnel:
            await _open_http_tunnel(stream, host, port, headers)
        else:
            return Upstream(stream, headers)
        return Upstream(stream)
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise


async def _open_http_tunnel(stream: trio.abc.Stream, host: str, port: int, headers: list[tuple[bytes, bytes]]) -> None:
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    client = h11.Connection(h11.CLIENT)
    request = h11.Request(method="CONNECT", target=target, headers=[(b"Host", target.encode()), *headers])
    await stream.send_all(client.send(request) + client.send(h11.EndOfMessage()))
    while not isinstance(answer := client.next_event(), h11.Response):
        client.receive_data(await _receive_exactly(stream, 1))  # What follows the answer is the host's.
    if answer.status_code // 100 != 2:
        raise OSError(f"the user's proxy answered {answer.status_code}")


async def _open_socks_tunnel(stream: trio.abc.Stream, host: str, port: int, user: bytes, password: bytes) -> None:
    """Speak SOCKS 5, as RFC 1928 and RFC 1929 give it."""

    def counted(data: bytes) -> bytes:
        return bytes([len(data)]) + data

    await stream.send_all(b"\5" + counted(b"\0\2" if user else b"\0"))
    _, method = await _receive_exactly(stream, 2)
    status = method
    if method == 2:
        await stream.send_all(b"\1" + counted(user) + counted(password))
        _, status = await _receive_exactly(stream, 2)
    if status:
        raise OSError("the user's proxy refused the login")
    await stream.send_all(b"\5\1\0\3" + counted(host.encode()) + port.to_bytes(2))
    _, status, _, address_type = await _receive_exactly(stream, 4)
    if status:
        raise OSError(f"the user's proxy answered with the SOCKS error {status}")
    length = _SOCKS_ADDRESS_BYTES.get(address_type) or (await _receive_exactly(stream, 1))[0]
    await _receive_exactly(stream, length + 2)


async def _receive_exactly(stream: trio.abc.Stream, count: int) -> bytes:
    data = b""
    while len(data) < count:
        piece = await stream.receive_some(count - len(data))
        if not piece:
            raise OSError("the user's proxy closed the connection")
        data += piece
    return data
