import contextlib
import gzip
import http.server
import ipaddress
import json
import socket
import ssl
import subprocess
import threading
from urllib.parse import parse_qs, urlsplit

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from atomic.agent.tools import web_fetch
from atomic.agent.tools.protocol import Call, ToolError
from atomic.agent.tools.web import web_tools
from atomic.agent.tools.web_fetch import is_allowed
from atomic.values.settings import Settings
from tests.agent.fence import fence

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self)
        status, headers, body = self.server.pages.get(urlsplit(self.path).path, (404, {}, b"Not here"))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_): ...


class Site(http.server.ThreadingHTTPServer):
    """The only thing that these tests can reach. Every name under `.test` resolves to it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages, self.requests, self.lookups = {}, [], []

    def url(self, path="/", host="docs.test", scheme="http"):
        return f"{scheme}://{host}:{self.server_port}{path}"

    def page(self, body, kind="text/html", path="/", status=200, **headers):
        self.pages[path] = (status, {"content-type": kind, **headers}, body.encode() if type(body) is str else body)

    async def getaddrinfo(self, host, port, *_, **__):
        self.lookups.append(name := host.decode() if isinstance(host, bytes) else host)
        if not name.endswith(".test") and name != "127.0.0.1":
            raise socket.gaierror("unknown")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port or 0))]


@pytest.fixture
async def site(monkeypatch):
    ports = fence(monkeypatch)
    with Site() as site:
        ports.add(site.server_port)
        trio.socket.set_custom_hostname_resolver(site)
        thread = threading.Thread(target=site.serve_forever, args=[0.005])
        thread.start()
        yield site
        site.shutdown()
        thread.join()


@pytest.fixture
def call(project, site):
    async def call(name, settings=None, **arguments):
        chosen = {"web": {"allow": ["docs.test"]}} if settings is None else settings
        tools = {tool.spec.name: tool for tool in web_tools(Settings.load(project, chosen))}
        return await tools[name](Call("1", arguments))

    return call


@pytest.fixture
def fetch(call, site):
    async def fetch(url=None, settings=None, **arguments):
        return (await call("web_fetch", settings, url=url or site.url(), **arguments)).content[0].text

    return fetch


async def test_a_page_becomes_markdown(site, fetch):
    site.page(
        "<title>Guide</title><script>track()</script><nav>Menu</nav><h1>Use</h1>"
        '<p>See <a href="api?x=1">snake_case</a><img src="data:image/png;base64,AAAA"></p><pre>a  = 1</pre>'
    )

    text = await fetch()

    assert "Title: Guide\n\n# Use" in text
    assert f"[snake_case]({site.url('/api?x=1')})" in text
    assert "```\na  = 1\n```" in text
    assert not any(word in text for word in ("track", "Menu", "AAAA"))


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("<meta charset=latin-1><p>café".encode("latin-1"), "text/html"),
        ("café".encode("latin-1"), "text/plain; charset=ISO-8859-1"),
        ("café".encode(), "text/plain; charset=nonsense"),
        ('{"a": "café"}', "application/json"),
        ("<div>" * 3000 + "café", "text/html"),
    ],
    ids=["meta", "header", "unknown charset", "json", "unclosed tags"],
)
async def test_text_arrives_as_it_was_meant(site, fetch, body, kind):
    site.page(body, kind)

    assert "café" in await fetch()


async def test_a_long_list_keeps_its_numbers(site, fetch):
    site.page("<ol>" + "<li>item</li>" * 300)

    assert (await fetch()).endswith("- (300) item")


async def test_a_long_page_is_read_in_parts(site, fetch):
    site.page("a" * web_fetch.PAGE_CHARACTERS + "the end", "text/plain")

    assert (await fetch()).endswith("Continue with offset=40000.]")
    assert (await fetch(offset=40000)).endswith("\n\nthe end")


async def test_a_huge_download_is_cut_short(site, fetch):
    site.page(gzip.compress(b"a" * 30 * 2**20, 1), "text/plain", **{"content-encoding": "gzip"})

    with pytest.raises(ToolError, match=r"has only \d{7} characters"):
        await fetch(offset=10 * 2**20)


async def test_an_image_is_shown_and_other_binary_data_is_not(site, call, fetch):
    site.page(PNG, "application/octet-stream")
    site.page(b"%PDF-1.7", "application/pdf", "/paper")

    assert (await call("web_fetch", url=site.url())).content[0].mime_type == "image/png"
    with pytest.raises(ToolError, match="application/pdf"):
        await fetch(site.url("/paper"))


@pytest.mark.parametrize("host", ["docs.test", "127.0.0.1"])
async def test_a_private_address_is_refused_by_default(site, fetch, host):
    with pytest.raises(ToolError, match=r"web\.allow"):
        await fetch(site.url(host=host), {})
    assert site.requests == []


async def test_every_redirect_is_checked(site, fetch):
    site.page("", status=302, location="/next")
    site.page("", path="/next", status=307, location=site.url("/secret", "inner.test"))

    with pytest.raises(ToolError, match=r"inner\.test is not on the public internet"):
        await fetch()
    assert [request.path for request in site.requests] == ["/", "/next"]


async def test_the_address_that_was_checked_is_the_one_that_is_used(site, fetch):
    site.page("hello")

    assert "hello" in await fetch(settings={"web": {"allow": ["127.0.0.0/8"]}})
    assert [name for name in site.lookups if name != "127.0.0.1"] == ["docs.test"]
    assert (site.requests[0].path, site.requests[0].headers["host"]) == ("/", f"docs.test:{site.server_port}")


async def test_the_users_proxy_carries_what_is_allowed_and_nothing_else(site, fetch, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:dummy@127.0.0.1:{site.server_port}")
    site.page("hello")
    site.page("", path="/away", status=302, location="http://inner.test/")

    assert "hello" in await fetch("http://outside.example/")
    for refused in ("http://outside.example/away", "http://wiki/", "http://db.internal./"):
        with pytest.raises(ToolError, match="not on the public internet"):
            await fetch(refused)
    assert [request.path for request in site.requests] == ["http://outside.example/", "http://outside.example/away"]
    assert site.requests[0].headers["proxy-authorization"] == "Basic bWU6ZHVtbXk="


async def test_a_certificate_is_checked_against_the_name(site, fetch, project, monkeypatch):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert -subj /CN=t"
    subprocess.run([*make.split(), "-addext", "subjectAltName=DNS:docs.test"], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    site.get_request = lambda: (context.wrap_socket(site.socket.accept()[0], server_side=True), ("", 0))
    monkeypatch.setenv("SSL_CERT_FILE", str(project / "cert"))
    site.page("hello")
    settings = {"web": {"allow": ["127.0.0.1"]}}

    assert "hello" in await fetch(site.url(scheme="https"), settings)
    with pytest.raises(ToolError, match="CERTIFICATE_VERIFY_FAILED"):
        await fetch(site.url(host="other.test", scheme="https"), settings)


@pytest.mark.parametrize(
    ("location", "message"),
    [("/", "10 redirects"), ("ftp://docs.test/a", "not an http"), ("/gone", "404 Not Found.\nNot here")],
)
async def test_a_redirect_to_nowhere_says_why(site, fetch, location, message):
    site.page("", status=301, location=location)

    with pytest.raises(ToolError, match=message):
        await fetch()


@pytest.mark.parametrize("url", ["http://", "http://[", "http://docs.test:99999", "http://a.invalid", "a b", "\ud800"])
async def test_a_bad_address_is_an_error_for_the_model(fetch, url):
    with pytest.raises(ToolError):
        await fetch(url)


async def test_without_network_access_nothing_is_even_resolved(site, call):
    settings = {"sandbox": {"network": False}, "web": {"allow": ["docs.test"]}}

    for name, arguments in (("web_fetch", {"url": site.url()}), ("web_search", {"query": "a"})):
        with pytest.raises(ToolError, match=r"sandbox\.network"):
            await call(name, settings, **arguments)
    assert site.lookups == []


INSIDE = ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "224.0.0.0/4"]


@given(st.sampled_from([*INSIDE, "192.168.0.0/16"]).flatmap(lambda network: st.ip_addresses(network=network)))
def test_no_spelling_of_a_private_address_is_judged_public(ip):
    six_to_four = ipaddress.IPv6Address(b"\x20\x02" + ip.packed + bytes(10))

    for spelling in (ip, f"::ffff:{ip}", f"::{ip}", f"64:ff9b::{ip}", six_to_four):
        assert not is_allowed("a.test", str(spelling))


def test_ipv6_is_judged_too():
    assert not any(is_allowed("a.test", each) for each in ("::", "::1", "fe80::1%lo", "fd12::1", "fec0::1", "ff0e::1"))
    assert all(is_allowed("a.test", each) for each in ("2a00::1", "11.0.0.1", "64:ff9b::11.0.0.1"))


@pytest.mark.parametrize(
    ("provider", "answer", "header", "asked"),
    [
        ("brave", {"web": {"results": "ROWS"}}, ("x-subscription-token", "dummy-key"), {"q": ["a&b"], "count": ["1"]}),
        ("tavily", {"results": "ROWS"}, ("authorization", "Bearer dummy-key"), {"query": "a&b", "max_results": 1}),
        ("searxng", {"results": "ROWS"}, ("authorization", None), {"q": ["a&b"], "format": ["json"]}),
    ],
)
async def test_each_provider_gives_the_same_rows(site, call, monkeypatch, provider, answer, header, asked):
    row = {"title": "Q &amp; A", "url": "https://a.test", "description" if provider == "brave" else "content": "x\ny"}
    site.page(json.dumps(answer).replace('"ROWS"', json.dumps([row, row])), path="/search")
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "dummy-key")
    settings = {"web": {"search": {"provider": provider, "url": site.url("/search")}}}

    output = await call("web_search", settings, query="a&b", count=1)

    [request] = site.requests
    assert output.details == {"results": [{"title": "Q & A", "url": "https://a.test", "summary": "x y"}]}
    assert request.headers[header[0]] == header[1]
    assert asked.items() <= (json.loads(request.body or "{}") or parse_qs(urlsplit(request.path).query)).items()


async def test_search_failures_name_their_cause_and_never_the_key(site, call):
    def search(**choice):
        return call("web_search", {"web": {"search": {"url": site.url(), **choice}}} if choice else {}, query="a")

    with pytest.raises(ToolError, match="No search provider"):
        await search()
    with pytest.raises(ToolError, match="BRAVE_API_KEY"):
        await search(provider="brave")
    site.page("dummy-search-key is wrong", status=401)
    with pytest.raises(ToolError, match=r"401 Unauthorized: \[redacted\] is wrong"):
        await search(provider="brave", apiKey="dummy-search-key")
    site.page("<html>")
    with pytest.raises(ToolError, match="not a list of search results"):
        await search(provider="brave", apiKey="dummy-search-key")
