"""Fetches one page for an agent, and turns it into Markdown."""

import functools
import re
from collections.abc import Sequence

import attrs
import httpx2
import trio

from atomic.agent.tools.images import image_of
from atomic.agent.tools.protocol import Output, ToolError
from atomic.agent.tools.web_guard import allowed_addresses
from atomic.system.certificates import trusted_certificates
from atomic.values import limits
from atomic.values.reasons import reason
from atomic.values.settings import Settings

PAGE_CHARACTERS = 40_000

_HEADERS = {"User-Agent": "Atomic (coding agent)", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
_NOT_CONTENT = ("script", "style", "template", "svg", "iframe", "nav", "title")


@attrs.frozen
class _Page:
    url: httpx2.URL
    response: httpx2.Response
    body: bytes
    """Longer than `limits.DOWNLOAD_BYTES` only if the rest was left unread."""


async def fetch(settings: Settings, url: str, offset: int) -> Output:
    if offset < 0:
        raise ToolError("offset cannot be negative.")
    try:
        with trio.fail_after(limits.DOWNLOAD_SECONDS):
            address = httpx2.URL(url.strip() if "://" in url else f"https://{url.strip()}")
            page = await _follow(address, settings.get("web.allow", list[str], []))
    except trio.TooSlowError:
        raise ToolError(f"{url} did not finish loading in {limits.DOWNLOAD_SECONDS} seconds.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise ToolError(f"Cannot fetch {url}: {reason(error)}") from None
    return await trio.to_thread.run_sync(_present, page, offset, abandon_on_cancel=True)


async def _follow(url: httpx2.URL, allow: Sequence[str]) -> _Page:
    for _ in range(limits.DOWNLOAD_REDIRECTS + 1):
        if url.scheme not in ("http", "https") or not url.host or (url.port or 0) not in range(2**16):
            raise ToolError(f"{url} is not an http or https address.")
        page = await _get(url, await allowed_addresses(url.raw_host.decode(), allow))
        if not page.response.has_redirect_location:
            return page
        url = url.join(page.response.headers["location"])
    raise ToolError(f"Gave up after {limits.DOWNLOAD_REDIRECTS} redirects, at {url}.")


async def _get(url: httpx2.URL, addresses: Sequence[str]) -> _Page:
    # A transport alone uses no proxy, which would resolve the name again, and shares no connection between hosts.
    transport = httpx2.AsyncHTTPTransport(verify=trusted_certificates())
    async with httpx2.AsyncClient(transport=transport, timeout=httpx2.Timeout(30, connect=8)) as http:
        try:
            async with http.stream(
                "GET",
                url.copy_with(host=addresses[0]),
                headers=_HEADERS | {"Host": url.netloc.decode()},
                extensions={"sni_hostname": url.raw_host.decode()},
            ) as response:
                return _Page(url, response, b"" if response.has_redirect_location else await read_bounded(response))
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            if len(addresses) == 1:
                raise
    return await _get(url, addresses[1:])


async def read_bounded(response: httpx2.Response) -> bytes:
    """Stops as soon as it has more than `limits.DOWNLOAD_BYTES`."""
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limits.DOWNLOAD_BYTES:
            break
    return bytes(body[: limits.DOWNLOAD_BYTES + 1])


def _present(page: _Page, offset: int) -> Output:
    response, url = page.response, str(page.url)
    kind = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if response.is_success and (image := image_of(page.body)):
        return Output((image,), details={"url": url})
    if kind in ("text/html", "application/xhtml+xml"):
        text = _markdown(page.body, response.charset_encoding, url)
    elif kind.startswith("text/") or (kind != "application/pdf" and b"\0" not in page.body[:8192]):
        text = page.body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
    else:
        raise ToolError(f"{url} is {kind or 'binary data'}, which cannot be shown. Download it with the shell.")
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


@functools.lru_cache(2)  # A long page is asked for again at each offset.
def _markdown(html: bytes, encoding: str | None, url: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(html, "html.parser", from_encoding=encoding)
    title = soup.title.get_text(strip=True) if soup.title else ""
    base = _absolute(url, str(tag["href"])) if (tag := soup.find("base", href=True)) else url
    for tag in soup.find_all(_NOT_CONTENT):
        tag.clear()
    for attribute in ("href", "src"):
        for tag in soup.find_all(None, {attribute: True}):
            tag[attribute] = _absolute(base, str(tag[attribute]))
    for tag in soup.find_all("ol"):  # markdownify numbers each item by counting all before it.
        if len(items := tag.find_all("li", recursive=False)) > 200:
            tag.name = "ul"
            for number, item in enumerate(items, 1):
                item.insert(0, f"({number}) ")
    converter = MarkdownConverter(heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False)
    try:
        text: str = converter.convert_soup(soup)
    except RecursionError:  # Hundreds of unclosed tags nest that deep.
        text = soup.get_text("\n", strip=True)
    return re.sub(r"\n{3,}", "\n\n", f"Title: {title}\n\n{text}" if title else text).strip()


def _absolute(base: str, link: str) -> str:
    from urllib.parse import urljoin

    try:
        return "" if link.startswith(("data:", "javascript:")) else urljoin(base, link)
    except ValueError:
        return ""
