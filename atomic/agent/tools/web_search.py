"""Searches the web through the provider that the user chose."""

import html
import os
from collections.abc import Mapping
from typing import Literal

import attrs
import httpx2
import trio

from atomic.agent.tools.protocol import Output, ToolError
from atomic.agent.tools.web_fetch import port_of, read_bounded
from atomic.sandbox.allow_list import AllowList
from atomic.system.certificates import trusted_certificates
from atomic.values import limits
from atomic.values.errors import InvalidConfig
from atomic.values.reasons import reason
from atomic.values.records import Json, load
from atomic.values.secrets import error_text, remember_key
from atomic.values.settings import Settings
from atomic.values.spelling import did_you_mean


@attrs.frozen(kw_only=True)
class SearchProvider:
    """How to ask one search service, and how to read its answer."""

    url: str | None
    """Where it is hosted. It is `None` for a service that users host themselves."""
    method: Literal["GET", "POST"]
    arguments: Mapping[str, str]
    """Each argument's name, and `query`, `count` or its fixed value."""
    key_variable: str | None = None
    """The environment variable that holds the key, unless the settings give one."""
    key_header: str = "Authorization"
    key_prefix: str = "Bearer "
    results_path: tuple[str, ...] = ("results",)
    """The keys that lead from the top of the answer to its list of results."""
    summary_key: str = "content"


PROVIDERS = {
    "brave": SearchProvider(
        url="https://api.search.brave.com/res/v1/web/search",
        method="GET",
        arguments={"q": "query", "count": "count", "text_decorations": "false"},
        key_variable="BRAVE_API_KEY",
        key_header="X-Subscription-Token",
        key_prefix="",
        results_path=("web", "results"),
        summary_key="description",
    ),
    "tavily": SearchProvider(
        url="https://api.tavily.com/search",
        method="POST",
        arguments={"query": "query", "max_results": "count"},
        key_variable="TAVILY_API_KEY",
    ),
    "searxng": SearchProvider(url=None, method="GET", arguments={"q": "query", "format": "json"}),
}


@attrs.frozen
class Choice:
    """The setting `web.search`."""

    provider: str
    url: str | None = None
    api_key: str | None = None
    """The key itself, or `$VARIABLE`."""


def _key(choice: Choice, provider: SearchProvider) -> str | None:
    """Return the key to send, if any. Raises `ToolError` if the variable that should hold it is empty."""
    if choice.api_key and not choice.api_key.startswith("$"):
        return choice.api_key
    variable = choice.api_key.strip("${}") if choice.api_key else provider.key_variable
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key:
        raise ToolError(f"Searching with {choice.provider} needs a key in the environment variable {variable}.")
    return key


def _request(choice: Choice, provider: SearchProvider, query: str, count: int) -> httpx2.Request:
    url = choice.url or provider.url
    if not url:
        raise ToolError(f"The user must set web.search.url to the address of their {choice.provider} server.")
    if not provider.url:
        url = url.rstrip("/").removesuffix("/search") + "/search"
    headers = {"Accept": "application/json"}
    if key := _key(choice, provider):
        remember_key(key)
        headers[provider.key_header] = provider.key_prefix + key
    values: dict[str, Json] = {"query": query, "count": count}
    arguments = {name: values.get(value, value) for name, value in provider.arguments.items()}
    if provider.method == "GET":
        return httpx2.Request("GET", url, headers=headers, params=arguments)
    return httpx2.Request("POST", url, headers=headers, json=arguments)


async def _send(choice: Choice, provider: SearchProvider, listed: AllowList | None, query: str, count: int) -> bytes:
    try:
        request = _request(choice, provider, query, count)
        if listed:
            listed.check(request.url.raw_host.decode(), port_of(request.url))
        with trio.fail_after(limits.DOWNLOAD_SECONDS):
            async with httpx2.AsyncClient(timeout=None, verify=trusted_certificates()) as http:
                response = await http.send(request, stream=True)
                body = await read_bounded(response)
    except (trio.TooSlowError, httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
        raise ToolError(error_text(f"Cannot reach {choice.provider}: {reason(error)}")) from None
    if not response.is_success:
        said = error_text(body.decode(errors="replace"))[:500]
        raise ToolError(f"{choice.provider} answered {response.status_code} {response.reason_phrase}: {said}")
    return body


async def search(settings: Settings, listed: AllowList | None, query: str, count: int) -> Output:
    """Return up to `count` results from the provider in the setting `web.search`. Raises `ToolError` if it cannot."""
    try:
        choice = settings.get("web.search", Choice, None)
    except InvalidConfig as error:
        raise ToolError(str(error)) from None
    if not choice:
        names = ", ".join(PROVIDERS)
        raise ToolError(f"No search provider is configured. The user can set web.search.provider to one of: {names}.")
    provider = PROVIDERS.get(choice.provider.lower())
    if provider is None:
        raise ToolError(f"There is no search provider {choice.provider!r}.{did_you_mean(choice.provider, PROVIDERS)}")
    if not query.strip() or not 1 <= count <= 20:
        raise ToolError("Give a query, and a count from 1 to 20.")
    body = await _send(choice, provider, listed, query, count)
    try:
        rows = _read_results(provider, body, count)
    except (ValueError, TypeError, AttributeError, KeyError):
        raise ToolError(f"The answer of {choice.provider} is not a list of search results in JSON.") from None
    numbered = (f"{n}. {row['title']}\n{row['url']}\n{row['summary']}".strip() for n, row in enumerate(rows, 1))
    return Output.of("\n\n".join(numbered) or "No results.", details={"results": rows})


def _read_results(provider: SearchProvider, body: bytes, count: int) -> list[dict[str, str]]:
    found = load(body)
    for key in provider.results_path:
        found = found.get(key) or {}
    rows = []
    for result in list(found)[:count]:
        title = _one_line(result.get("title"))
        summary = _one_line(result.get(provider.summary_key))
        rows.append({"title": title, "url": result["url"][:2000], "summary": summary})
    return rows


def _one_line(text: str | None) -> str:
    return " ".join(html.unescape(text or "").split())[:1000]
