"""Requests to one repository of a forge. They are conditional where they can be, and keep to the rate limit."""

import contextlib
import email.utils
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import httpx2
import msgspec
import trio

from atomic.forge.values import ForgeError
from atomic.values import limits
from atomic.values.errors import Blocked
from atomic.values.secrets import error_text

T = TypeVar("T")

OUTAGE_SECONDS = 30
"""The time before a forge that could not be reached is tried again."""
_REQUEST_SECONDS = 60
_REFUSAL_BYTES = 64 * 1024
"""How much is read of a reply that refuses a request."""
_LIMITED_SECONDS = 60
"""The wait that GitHub asks for when it limits requests and names no time."""
_REMEMBERED_REPLIES = 20_000
_LARGEST_NUMBER = 10**10
"""A time in seconds that is past this is centuries away, so the header that has it is wrong."""
_SPARE_SHARE = 0.2
"""The part of the rate limit that polls leave for pushes, comments and the token's other users."""


class _Page(NamedTuple):
    value: Any
    has_next: bool
    etag: str | None


class Api:
    """The REST API below `root`, which is a repository's address.

    Every request raises `Blocked` if waiting or a login would help, and `ForgeError` if the forge refuses it.
    """

    def __init__(
        self,
        http: httpx2.AsyncClient,
        root: str,
        headers: Mapping[str, str],
        token: Callable[[], Awaitable[str]],
        clock: Callable[[], float],
    ) -> None:
        self._http = http
        self._root = root
        self._headers = headers
        self._read_token = token
        self._clock = clock
        self._token: str | None = None
        self._pages: OrderedDict[str, _Page] = OrderedDict()
        self._limited_until = 0.0
        self._scarce_until = 0.0
        self.time = 0.0
        """The time of the last reply, by the forge's clock."""

    async def token(self) -> str:
        """Return the token, which is looked up again once the forge has refused it."""
        self._token = self._token or await self._read_token()
        return self._token

    def require_spare_requests(self) -> None:
        """Raise `Blocked` if so little is left of the rate limit that a poll should wait."""
        if self._clock() < self._scarce_until:
            raise Blocked("rate_limited", f"Little is left of the rate limit for {self._root}.", self._scarce_until)

    async def get(self, path: str, kind: type[T], **query: str | int) -> T:
        """Return one reply."""
        value: T = (await self._page(path, kind, query)).value
        return value

    async def find(self, path: str, kind: type[T]) -> T | None:
        """Return one reply, or `None` if there is no such thing."""
        try:
            return await self.get(path, kind)
        except ForgeError as error:
            if error.status == 404:
                return None
            raise

    async def pages(
        self, path: str, kind: type[T], query: Mapping[str, str | int], is_enough: Callable[[T], bool] | None = None
    ) -> list[T]:
        """Return the pages of a listing, up to the last or to one that is enough.

        They are asked for by number, because the token must not follow a link to another address.
        """
        pages: list[T] = []
        for number in range(1, limits.FORGE_LISTING_PAGES + 1):
            page = await self._page(path, kind, {**query, "page": number})
            pages.append(page.value)
            if not page.has_next or (is_enough and is_enough(page.value)):
                return pages
        raise ForgeError(f"The listing {self._root}{path} has more than {len(pages):,} pages, which is the limit.")

    async def post(self, path: str, kind: type[T], body: Mapping[str, object]) -> T:
        """Make something, and return it."""
        async with self._send("POST", self._root + path, body=body) as response:
            return _decode(response, await _read_whole(response), kind)

    async def end_of(self, path: str, size: int) -> str:
        """Return the last `size` bytes of a text of any length."""
        end = b""
        async with self._send("GET", self._root + path) as response:
            async for piece in response.aiter_bytes():
                end = (end + piece)[-size:]
        return end.decode(errors="replace")

    async def _page(self, path: str, kind: type[T], query: Mapping[str, str | int]) -> _Page:
        """Return one page. If it was read before, the request is conditional, which GitHub's rate limit spares."""
        url = str(httpx2.URL(self._root + path, params=query))
        known = self._pages.get(url)
        async with self._send("GET", url, etag=known.etag if known else None) as response:
            content = await _read_whole(response)
        if known and response.status_code == 304:
            # A full page stays the same when a next one begins.
            page = known._replace(has_next=known.has_next or _is_full(known, query))
        else:
            page = _Page(_decode(response, content, kind), "next" in response.links, response.headers.get("etag"))
        if page.etag:
            self._pages[url] = page
            self._pages.move_to_end(url)
            if len(self._pages) > _REMEMBERED_REPLIES:
                self._pages.popitem(last=False)
        return page

    @contextlib.asynccontextmanager
    async def _send(
        self, method: str, url: str, *, body: Mapping[str, object] | None = None, etag: str | None = None
    ) -> AsyncIterator[httpx2.Response]:
        if self._clock() < self._limited_until:
            raise self._rate_limited()
        headers = {**self._headers, "Authorization": f"Bearer {await self.token()}"}
        if etag and etag.isascii():  # The client sends no other text in a header.
            headers["If-None-Match"] = etag
        try:
            with trio.fail_after(_REQUEST_SECONDS):
                request = self._http.build_request(method, url, headers=headers, json=body)
                async with contextlib.aclosing(await self._follow_redirects(request)) as response:
                    self._note(response.headers)
                    if not response.is_success and response.status_code != 304:
                        raise self._refusal(method, url, response, await _read_start(response, _REFUSAL_BYTES))
                    yield response
        except (trio.TooSlowError, httpx2.HTTPError) as error:
            raise self._unavailable(str(error) or "It did not answer in time.") from None

    async def _follow_redirects(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request, and return the last response unread. The client itself would read each redirect whole.

        It does make the next request, and drops the token from one that leaves the forge.
        """
        for _ in range(self._http.max_redirects + 1):
            response = await self._http.send(request, stream=True)
            if response.next_request is None or request.method != "GET":  # A redirect would turn a POST into a GET.
                return response
            await response.aclose()
            request = response.next_request
        raise self._unavailable("It redirects without end.")

    def _note(self, headers: httpx2.Headers) -> None:
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            self.time = email.utils.parsedate_to_datetime(headers["date"]).timestamp()
        with contextlib.suppress(KeyError, ValueError):
            if _number(headers, "x-ratelimit-remaining") < _SPARE_SHARE * _number(headers, "x-ratelimit-limit"):
                self._scarce_until = _number(headers, "x-ratelimit-reset")

    def _refusal(self, method: str, url: str, response: httpx2.Response, content: bytes) -> Exception:
        status, headers = response.status_code, response.headers
        said = error_text(content.decode(errors="replace").strip())[:500]
        if status == 429 or (status == 403 and "rate limit" in said.lower()):
            self._limited_until = self._clock() + _LIMITED_SECONDS
            if headers.get("x-ratelimit-remaining") == "0":
                self._limited_until = max(self._limited_until, self._scarce_until)
            with contextlib.suppress(KeyError, ValueError):
                self._limited_until = self._clock() + _number(headers, "retry-after")
            return self._rate_limited()
        if status == 401:
            self._token = None
            return Blocked("auth_required", f"The forge refused the token for {self._root}. Replace it. {said}")
        if status >= 500:
            return self._unavailable(f"It answered {status}.")
        hint = " Check that the token may write to the repository." if status in (403, 404) else ""
        return ForgeError(f"The forge answered {status} to {method} {url}: {said}{hint}", status)

    def _rate_limited(self) -> Blocked:
        return Blocked("rate_limited", f"The rate limit for {self._root} is spent.", self._limited_until)

    def _unavailable(self, why: str) -> Blocked:
        return Blocked("unavailable", error_text(f"Cannot use {self._root}: {why}"), self._clock() + OUTAGE_SECONDS)


async def _read_start(response: httpx2.Response, size: int) -> bytes:
    """Return the first `size` bytes of a reply, and leave the rest unread."""
    content = bytearray()
    async with contextlib.aclosing(response.aiter_bytes()) as pieces:
        async for piece in pieces:
            content += piece
            if len(content) >= size:
                break
    return bytes(content[:size])


async def _read_whole(response: httpx2.Response) -> bytes:
    content = await _read_start(response, limits.FORGE_REPLY_BYTES + 1)
    if len(content) > limits.FORGE_REPLY_BYTES:
        problem = f"The reply of {response.url} is over {limits.FORGE_REPLY_BYTES // 2**20} MiB, which is the limit."
        raise ForgeError(problem, response.status_code)
    return content


def _number(headers: httpx2.Headers, name: str) -> int:
    """Return a header's count or seconds. Raises `KeyError` if it is absent, and `ValueError` if it is neither."""
    number = int(headers[name])
    if not 0 <= number < _LARGEST_NUMBER:
        raise ValueError(f"{name} is out of range.")
    return number


def _is_full(page: _Page, query: Mapping[str, str | int]) -> bool:
    return isinstance(page.value, list) and len(page.value) == query.get("per_page")


def _decode(response: httpx2.Response, content: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        problem = f"The reply of {response.url} is not a forge's: {error}. Check the settings forge.kind and forge.url."
        raise ForgeError(problem, response.status_code) from None
