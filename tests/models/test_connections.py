"""TLS, proxies, and the life of a connection. Every server here is on loopback, and only a proxy sees `model.test`."""

import contextlib
import gzip
import zlib
from pathlib import Path

import httpx2
import pytest
import trio

from atomic.models.client import _checked_proxy
from atomic.models.protocol import ModelFailed, Request
from atomic.system.proxies import proxy_for
from atomic.testing import serve_model
from atomic.values.errors import Blocked, InvalidConfig
from atomic.values.messages import UserMessage
from atomic.values.records import dump
from benchmarks.certificate import server_context
from tests.models.support import ask, catalog, chunk, raw, sse, write_models

ONCE = {"retry": {"maxRetries": 0}}
_BODY = sse(chunk("stop", content="Fine")).partition(b"\r\n\r\n")[2]
FINE = sse(headers=f"content-length: {len(_BODY)}\r\n") + _BODY


@pytest.fixture
def tls(monkeypatch):
    """A server's context, whose certificate the client trusts."""
    monkeypatch.setenv("SSL_CERT_FILE", "own.pem")
    return server_context(Path("own.pem"), "model.test")


@pytest.fixture
async def listen(nursery):
    """Starts a server, which is also a proxy. Gives its address, and the heads of each connection's requests."""

    async def start(tls=None, tunnelled=None, close=None):
        connections = []

        async def serve(stream):
            connections.append(heads := [])
            stream, data = trio.SSLStream(stream, tls, server_side=True) if tls else stream, b""
            with contextlib.suppress(trio.BrokenResourceError):
                while part := await stream.receive_some():
                    data += part
                    if data.startswith(b"CONNECT") or data.endswith(b"]}"):
                        heads.append(data.partition(b"\r\n\r\n")[0].decode().lower())
                        if data.startswith(b"CONNECT"):
                            await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
                            stream = trio.SSLStream(stream, tunnelled, server_side=True)
                        else:
                            await stream.send_all(FINE)
                            if close is not None:
                                await trio.aclose_forcefully(stream)
                                return close.set()
                        data = b""

        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(trio.serve_listeners, serve, [listener])
        return f"127.0.0.1:{listener.socket.getsockname()[1]}", connections

    return start


@contextlib.asynccontextmanager
async def model_at(url):
    write_models(lab={"baseUrl": url, "apiKey": "dummy"})
    async with contextlib.aclosing(catalog(ONCE)) as models:
        yield models.resolve("lab/small")


async def test_requests_over_tls_share_a_connection(listen, tls):
    address, connections = await listen(tls)
    async with model_at(f"https://{address}") as model:
        answers = [await ask(model, UserMessage.of("x" * size)) for size in (1, 3_000_000, 1)]
    assert [answer.text for answer in answers] == ["Fine"] * 3
    assert list(map(len, connections)) == [3]


async def test_a_certificate_that_is_not_trusted_gets_no_request(listen, tls, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    address, connections = await listen(tls)
    async with model_at(f"https://{address}") as model:
        with pytest.raises(ModelFailed, match=rf"connection to {address} failed.*certificate.*SSL_CERT_FILE"):
            await ask(model)
    assert connections == [[]]


async def test_a_certificate_for_another_host_gets_no_request(listen, tls, monkeypatch):
    address, connections = await listen(tunnelled=tls)
    monkeypatch.setenv("HTTPS_PROXY", address)
    async with model_at("https://other.test") as model:
        with pytest.raises(ModelFailed, match=rf"through the proxy http://{address} .*not valid for 'other\.test'"):
            await ask(model)
    assert list(map(len, connections)) == [1]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_gets_its_password_and_never_sees_the_key(scheme, listen, tls, monkeypatch):
    address, connections = await listen(tls if scheme == "https" else None, tunnelled=tls)
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:p%40ss@{address}")
    async with model_at("https://model.test/v1") as model:
        assert (await ask(model)).text == "Fine"
    ((outer, inner),) = connections
    assert outer.startswith("connect model.test:443") and "basic bwu6cebzcw==" in outer and "dummy" not in outer
    assert inner.startswith("post /v1/chat/completions") and "dummy" in inner and "proxy-" not in inner


async def test_plain_http_goes_through_a_proxy_unless_it_is_to_this_machine(listen, monkeypatch):
    (proxy, proxied), (local, _) = await listen(), await listen()
    monkeypatch.setenv("ALL_PROXY", proxy)
    for host in ("model.test", local):
        async with model_at(f"http://{host}") as model:
            assert (await ask(model)).text == "Fine"
    assert [head.split()[1] for (head,) in proxied] == ["http://model.test/chat/completions"]


@pytest.mark.parametrize(
    ("listed", "direct", "proxied"),
    [
        ("lab.test", "https://a.lab.test", "https://alab.test"),
        ("x, .LAB.test,", "https://lab.test", "https://lab.test.other"),
        ("*.lab.test", "https://a.lab.test", "https://test"),
        ("lab.test:443", "https://lab.test", "https://lab.test:8443"),
        ("192.0.2.0/24", "https://192.0.2.7:8000", "https://198.51.100.7"),
        ("192.0.2.7:8000", "https://192.0.2.7:8000", "https://192.0.2.7"),
        ("2001:db8::/64", "https://[2001:db8::7]", "https://192.0.2.7"),
        ("[2001:db8::7]:443", "https://[2001:db8::7]", "https://[2001:db8::8]"),
        ("x lab.test", "https://lab.test", "https://other.test"),
        ("https://lab.test", "https://lab.test", "https://other.test"),
        ("xn--bcher-kva.test", "https://bücher.test", "https://bucher.test"),
        ("", "http://lab.test", "https://lab.test"),
        ("", "https://0.0.0.0:8000", "https://lab.test"),
        ("", "https://127.0.1.1", "https://lab.test"),
        ("", "https://[::1]", "https://lab.test"),
        ("", "https://model.localhost", "https://localhost.test"),
    ],
)
def test_no_proxy_names_what_is_reached_directly(listed, direct, proxied, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", listed)
    assert proxy_of(direct) is None
    assert proxy_of(proxied).url == "http://proxy.test:3128"
    monkeypatch.setenv("NO_PROXY", f"{listed},*")
    assert proxy_of(proxied) is None


def proxy_of(address):
    url = httpx2.URL(address)
    return proxy_for(url.scheme, url.raw_host.decode(), url.port or {"http": 80, "https": 443}[url.scheme])


def test_a_proxy_that_is_no_url_is_named_without_its_password(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "ftp://me:hush@proxy.test")
    with pytest.raises(ModelFailed, match="HTTPS_PROXY must be a URL") as caught:
        _checked_proxy(httpx2.URL("https://model.test"))
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize("text", [None, "No certificate"])
async def test_a_certificate_file_that_cannot_be_read_is_named(text, listen, monkeypatch):
    if text:
        Path("ca.pem").write_text(text)
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    async with model_at(f"https://{(await listen())[0]}") as model:
        with pytest.raises(InvalidConfig, match=r"SSL_CERT_FILE must name .*'ca\.pem'"):
            await ask(model)


@pytest.mark.parametrize("url", ["127.0.0.1:1/v1", "http://me:hush/hush@127.0.0.1:1", "http://ü_..test"])
async def test_a_base_url_that_is_no_url_is_refused_without_its_password(url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    with pytest.raises(ModelFailed, match="BASE_URL variable, must be a URL") as caught:
        await ask(catalog(ONCE).resolve("openai/gpt-6-luna"))
    assert "hush" not in str(caught.value)


async def test_a_query_in_the_base_url_follows_the_path(listen):
    address, connections = await listen()
    async with model_at(f"http://{address}/v1/?api-version=1") as model:
        await ask(model)
    assert connections[0][0].startswith("post /v1/chat/completions?api-version=1 ")


async def test_a_redirect_is_named_and_not_followed(listen):
    address, connections = await listen()
    moved = f"HTTP/1.1 308 Moved\r\nlocation: http://me:hush@{address}/new?token=hush\r\n\r\n"
    async with raw(moved.encode()) as (model, _):
        with pytest.raises(ModelFailed, match=f"redirects to .*{address}/new") as caught:
            await ask(model)
    assert not connections and "hush" not in str(caught.value)


async def test_credentials_that_a_refusal_quotes_are_not_shown(monkeypatch, nursery):
    async def quote(stream):
        head = (await stream.receive_some()).partition(b"\r\n\r\n")[0]
        await stream.send_all(b"HTTP/1.1 401 No\r\ncontent-length: %d\r\n\r\n%b" % (len(head), head))

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, quote, [listener])
    monkeypatch.setenv("HTTP_PROXY", f"me:for-proxy@127.0.0.1:{listener.socket.getsockname()[1]}")
    write_models(lab={"baseUrl": "http://me:for-model@model.test", "headers": {"X-Token": "written-out"}})
    async with contextlib.aclosing(catalog(ONCE)) as models:
        with pytest.raises(Blocked) as caught:
            await ask(models.resolve("lab/small"))
    assert str(caught.value).count("[redacted]") == 3


async def test_a_header_from_a_hook_is_sent_without_the_space_around_it():
    async def more_headers(_model, _label):
        return {"X-Token": " from a file\n"}

    async with serve_model(["Fine"]) as server, contextlib.aclosing(catalog(ONCE)) as models:
        models.more_headers = more_headers
        await ask(models.resolve(server.write_models_json()))
    assert server.headers[0]["x-token"] == "from a file"


@pytest.mark.parametrize("name", ["X-Token:", "Content-Length"])
async def test_a_header_that_cannot_be_sent_is_named(name):
    async with raw(headers={name: "3"}) as (model, bodies):
        with pytest.raises(ModelFailed, match=f"'{name.lower()}' is no header"):
            await ask(model)
    assert not bodies


async def test_a_stream_that_is_compressed_unasked_is_read_as_it_comes():
    async def compress(stream):
        packer = zlib.compressobj(wbits=31)
        first = packer.compress(b"data: " + dump(chunk(content="So ")) + b"\n\n") + packer.flush(zlib.Z_SYNC_FLUSH)
        await stream.send_all(sse(headers="content-encoding: gzip\r\n") + first)
        await shown.wait()
        await stream.send_all(packer.compress(_BODY) + packer.flush())

    shown = trio.Event()
    async with raw(compress) as (model, _):
        answer = await model.complete(Request("", [UserMessage.of("Hello")]), lambda _: shown.set())
    assert answer.text == "So Fine"


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (b"HTTP/1.1 422 No\r\ncontent-encoding: gzip\r\n\r\n" + gzip.compress(b"Too big"), "HTTP 422: Too big"),
        (sse(headers="content-encoding: gzip\r\n") + b"Not gzip", "failed: .*decompressing"),
        (sse(headers="content-encoding: lzma\r\n") + b"]", "compressed it as 'lzma'"),
    ],
    ids=["refusal", "damaged", "unknown"],
)
async def test_a_compressed_failure_names_its_cause(response, message):
    async with raw(response, settings=ONCE) as (model, _):
        with pytest.raises(ModelFailed, match=message):
            await ask(model)


async def test_a_password_in_the_url_is_sent_as_a_login(listen):
    address, connections = await listen()
    async with model_at(f"http://me:p%40ss@{address}") as model:
        await ask(model)
    assert "authorization: basic bwu6cebzcw==" in connections[0][0]


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_connection_that_the_server_has_closed_costs_no_retry(scheme, listen, tls):
    closed = trio.Event()
    address, connections = await listen(tls if scheme == "https" else None, close=closed)
    async with model_at(f"{scheme}://{address}") as model:
        await ask(model)
        await closed.wait()
        assert (await ask(model)).text == "Fine"
    assert len(connections) == 2


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", None], ids=["closed", "plain", "silent"])
async def test_a_server_that_makes_no_handshake_is_a_failed_connection(reply, tls, nursery, mock_clock):
    async def serve(stream):
        await stream.receive_some()
        if reply is None:
            mock_clock.jump(31)
            await trio.sleep_forever()
        await stream.send_all(reply)

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, serve, [listener])
    async with model_at(f"https://127.0.0.1:{listener.socket.getsockname()[1]}") as model:
        with pytest.raises(ModelFailed, match=r"connection to 127.* failed: .*(EOF|SSL|No answer in 30 s)"):
            await ask(model)


async def test_cancelling_closes_a_stream_over_tls(tls, nursery):
    async def serve(plain):
        stream = trio.SSLStream(plain, tls, server_side=True, https_compatible=True)
        await stream.receive_some()
        await stream.send_all(sse(chunk(content="Half")))
        with contextlib.suppress(trio.BrokenResourceError):
            async for _ in stream:
                pass
        closed.set()

    closed, ((listener,)) = trio.Event(), await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, serve, [listener])
    async with model_at(f"https://127.0.0.1:{listener.socket.getsockname()[1]}") as model:
        with trio.CancelScope() as scope:
            await model.complete(Request("", [UserMessage.of("Hello")]), lambda _: scope.cancel())
        await closed.wait()
    assert scope.cancelled_caught


async def test_a_refusal_that_comes_before_the_whole_request_is_read(nursery):
    async def refuse(stream):
        await stream.receive_some()
        await stream.send_all(b"HTTP/1.1 422 No\r\ncontent-length: 7\r\n\r\nToo big")

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, refuse, [listener])
    async with model_at(f"http://127.0.0.1:{listener.socket.getsockname()[1]}") as model:
        with pytest.raises(ModelFailed, match="HTTP 422: Too big"):
            await ask(model, UserMessage.of("x" * 20_000_000))


async def test_a_stream_stalls_only_after_the_whole_timeout_without_a_piece(mock_clock):
    async def slow(stream):
        await stream.send_all(sse())
        for count, pause in enumerate((1, 299.5, 299.5, 304), 1):
            await stream.send_all(sse(chunk(content="a")).partition(b"\r\n\r\n")[2])
            while len(shown) < count:
                await trio.lowlevel.checkpoint()
            mock_clock.jump(pause)
        await trio.sleep_forever()

    shown = []
    async with raw(slow, settings=ONCE) as (model, _):
        with pytest.raises(ModelFailed, match="Nothing came for 300 s"):
            await ask(model, shown=shown)
    assert len(shown) == 4


async def test_a_cookie_is_not_sent_back_and_the_url_is_not_logged(nursery, caplog):
    async def serve(stream):
        while request := await stream.receive_some():
            if request.startswith(b"POST"):
                heads.append(request.partition(b"\r\n\r\n")[0].lower())
            if request.endswith(b"]}"):
                await stream.send_all(FINE.replace(b"\r\n", b"\r\nset-cookie: seen=1\r\n", 1))

    heads = []
    caplog.set_level("INFO")
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(trio.serve_listeners, serve, [listener])
    async with model_at(f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1?key=hush") as model:
        await ask(model)
        await ask(model)
    assert len(heads) == 2 and b"cookie" not in heads[1]
    assert "hush" not in caplog.text
