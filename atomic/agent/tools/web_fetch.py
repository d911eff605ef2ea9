"""Fetches one page for an agent, and turns it into Markdown.

An agent may fetch only from the public internet, and from what the user lists in the setting `web.allow`. If it
has an allow-list for the network, that list decides in their place. What is allowed goes through the user's proxy, if
there is one.
"""

import contextlib
import functools
import ipaddress
import re
from collections.abc import Sequence
from urllib.parse import urljoin

import attrs
import httpx2
import trio
from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

from atomic.agent.tools.images import image_of
from atomic.agent.tools.protocol import Output, ToolError
from atomic.sandbox.addresses import addresses_of, innermost_address, is_public
from atomic.sandbox.allow_list import AllowList
from atomic.system.certificates import trusted_certificates
from atomic.system.proxies import proxy_for
from atomic.values import limits
from atomic.values.reasons import reason
from atomic.values.settings import Settings

PAGE_CHARACTERS = 40_000

_HEADERS = {"User-Agent": "Atomic (coding agent)", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
_NOT_CONTENT = ("script", "style", "template", "svg", "iframe", "nav", "title")
_LONGEST_NUMBERED_LIST = 200
_INSIDE_NAME = re.compile(r"[^.]*|.*\.(?:internal|intranet|local|localdomain|localhost|lan|corp|home|arpa)|.*\.\d\w*")
"""Names that the public internet does not have."""


@attrs.frozen
class _Page:
    url: httpx2.URL
    response: httpx2.Response
    body: bytes
    """Longer than `limits.DOWNLOAD_BYTES` only if the rest was left unread."""


async def fetch(settings: Settings, listed: AllowList | None, url: str, offset: int) -> Output:
    """Return an image, or the text of a page from the character at `offset` on. Raises `ToolError` if it cannot."""
    if offset < 0:
        raise ToolError("offset cannot be negative.")
    address = url.strip()
    if "://" not in address:
        address = f"https://{address}"
    try:
        with trio.fail_after(limits.DOWNLOAD_SECONDS):
            page = await _follow_redirects(httpx2.URL(address), listed, settings.get("web.allow", list[str], []))
    except trio.TooSlowError:
        raise ToolError(f"{url} did not finish loading in {limits.DOWNLOAD_SECONDS} seconds.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise ToolError(f"Cannot fetch {url}: {reason(error)}") from None
    return await trio.to_thread.run_sync(_present, page, offset, abandon_on_cancel=True)


# Which addresses an agent may reach.


def is_allowed(host: str, address: str, allow: Sequence[str] = ()) -> bool:
    """Tell whether an agent may fetch from `host` at this IP address. `allow` holds names, addresses and networks."""
    ip = innermost_address(address)
    for entry in allow:
        with contextlib.suppress(ValueError):
            if ip in ipaddress.ip_network(entry, strict=False):
                return True
        if entry.lower().rstrip(".") == host.lower().rstrip("."):
            return True
    return is_public(address)


async def _allowed_addresses(url: httpx2.URL, listed: AllowList | None, allow: Sequence[str]) -> list[str]:
    """Return the addresses at which the URL's host may be reached. Raises `ToolError`, `HostRefused` or `OSError`."""
    host = url.raw_host.decode()
    if listed:
        return await listed.addresses(host, port_of(url))
    allowed = [address for address in await addresses_of(host) if is_allowed(host, address, allow)]
    if not allowed:
        raise _not_public(host)
    return allowed


def _check_unknown_name(host: str, allow: Sequence[str]) -> None:
    """Judge a host by its name alone, since behind a proxy often only the proxy can look names up."""
    name = host.lower().rstrip(".")
    if _INSIDE_NAME.fullmatch(name) and name not in (entry.lower().rstrip(".") for entry in allow):
        raise _not_public(host)


def _not_public(host: str) -> ToolError:
    return ToolError(f"{host} is not on the public internet. Only the user can allow it, in the setting web.allow.")


def port_of(url: httpx2.URL) -> int:
    """Return the port to which a request for an http or https URL goes."""
    return url.port or (443 if url.scheme == "https" else 80)


# Downloading.


async def _follow_redirects(url: httpx2.URL, listed: AllowList | None, allow: Sequence[str]) -> _Page:
    for _ in range(limits.DOWNLOAD_REDIRECTS + 1):
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) not in range(2**16):
            raise ToolError(f"{url} is not an http or https address.")
        page = await _get_if_allowed(url, listed, allow)
        if not page.response.has_redirect_location:
            return page
        url = url.join(page.response.headers["location"])
    raise ToolError(f"Gave up after {limits.DOWNLOAD_REDIRECTS} redirects, at {url}.")


async def _get_if_allowed(url: httpx2.URL, listed: AllowList | None, allow: Sequence[str]) -> _Page:
    host = url.raw_host.decode()
    proxy = proxy_for(url.scheme, host, port_of(url))
    try:
        addresses = await _allowed_addresses(url, listed, allow)
    except OSError as error:
        if proxy is None:
            raise ToolError(f"Cannot find the host {host}: {error}") from None
        if not listed:
            _check_unknown_name(host, allow)
    if proxy:
        return await _get(url, url, _transport_through(proxy.url), {})
    return await _get_directly(url, addresses)


def _transport_through(proxy: str) -> httpx2.AsyncHTTPTransport:
    try:
        return httpx2.AsyncHTTPTransport(verify=trusted_certificates(), proxy=proxy)
    except ImportError:
        raise ToolError("The user's proxy speaks SOCKS. To use it, they must run: pip install socksio") from None
    except ValueError:
        raise ToolError("The user's proxy must be an http, https or socks5 URL.") from None


async def _get_directly(url: httpx2.URL, addresses: Sequence[str]) -> _Page:
    """Request a URL from the first of these addresses that takes a connection. Its name is not looked up again."""
    transport = httpx2.AsyncHTTPTransport(verify=trusted_certificates())
    try:
        return await _get(url, url.copy_with(host=addresses[0]), transport, {"sni_hostname": url.raw_host.decode()})
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if len(addresses) == 1:
            raise
    return await _get_directly(url, addresses[1:])


async def _get(
    url: httpx2.URL, target: httpx2.URL, transport: httpx2.AsyncHTTPTransport, extensions: dict[str, str]
) -> _Page:
    """Request the page of `url` from `target`. A transport serves one request, so hosts share no connection."""
    headers = _HEADERS | {"Host": url.netloc.decode()}
    async with (
        httpx2.AsyncClient(transport=transport, timeout=httpx2.Timeout(30, connect=8)) as http,
        http.stream("GET", target, headers=headers, extensions=extensions) as response,
    ):
        if response.has_redirect_location:
            return _Page(url, response, b"")
        return _Page(url, response, await read_bounded(response))


async def read_bounded(response: httpx2.Response) -> bytes:
    """Return a response's body, or its first `limits.DOWNLOAD_BYTES` and one byte more if it is longer."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limits.DOWNLOAD_BYTES:
            break
    return bytes(body[: limits.DOWNLOAD_BYTES + 1])


# What the model is shown.


def _present(page: _Page, offset: int) -> Output:
    response = page.response
    url = str(page.url)
    image = image_of(page.body)
    if image and response.is_success:
        return Output((image,), details={"url": url})
    text = _text_of(page)
    if not response.is_success:
        raise ToolError(f"{url} answered {response.status_code} {response.reason_phrase}.\n{text[:2000]}".strip())
    if offset and offset >= len(text):
        raise ToolError(f"{url} has only {len(text)} characters.")
    end = offset + PAGE_CHARACTERS
    parts = [f"URL: {url}", text[offset:end] or "[The page has no text. It may need JavaScript.]"]
    if end < len(text):
        parts.append(f"[Characters {offset} to {end} of {len(text)}. Continue with offset={end}.]")
    elif len(page.body) > limits.DOWNLOAD_BYTES:
        parts.append(f"[The page goes on, but only its first {limits.DOWNLOAD_BYTES // 2**20} MiB can be read.]")
    return Output.of("\n\n".join(parts), details={"url": url})


def _text_of(page: _Page) -> str:
    """Return HTML as Markdown, and other text as it is. Raises `ToolError` for anything else."""
    response = page.response
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type in ("text/html", "application/xhtml+xml"):
        return _markdown(page.body, response.charset_encoding, str(page.url))
    looks_binary = media_type == "application/pdf" or b"\0" in page.body[:8192]
    if looks_binary and not media_type.startswith("text/"):
        kind = media_type or "binary data"
        raise ToolError(f"{page.url} is {kind}, which cannot be shown. Download it with the shell.")
    return page.body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")


@functools.lru_cache(2)  # A long page is asked for again at each offset.
def _markdown(html: bytes, encoding: str | None, url: str) -> str:
    soup = BeautifulSoup(html, "html.parser", from_encoding=encoding)
    title = soup.title.get_text(strip=True) if soup.title else ""
    base_url = url
    if base_tag := soup.find("base", href=True):
        base_url = _absolute(url, str(base_tag["href"]))
    for tag in soup.find_all(_NOT_CONTENT):
        tag.clear()
    for attribute in ("href", "src"):
        for tag in soup.find_all(None, {attribute: True}):
            tag[attribute] = _absolute(base_url, str(tag[attribute]))
    # markdownify numbers each item by counting all before it, which takes quadratic time.
    for tag in soup.find_all("ol"):
        items = tag.find_all("li", recursive=False)
        if len(items) > _LONGEST_NUMBERED_LIST:
            tag.name = "ul"
            for number, item in enumerate(items, 1):
                item.insert(0, f"({number}) ")
    converter = MarkdownConverter(heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False)
    try:
        text: str = converter.convert_soup(soup)
    except RecursionError:  # Hundreds of unclosed tags nest that deep.
        text = soup.get_text("\n", strip=True)
    if title:
        text = f"Title: {title}\n\n{text}"
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _absolute(base: str, link: str) -> str:
    """Return a link as a full URL, or an empty string if it is nothing that could be fetched."""
    if link.startswith(("data:", "javascript:")):
        return ""
    try:
        return urljoin(base, link)
    except ValueError:
        return ""
