"""Who may see the pages: a program that sends a token, or a browser that has signed in with one.

A browser sends a cookie to every port of a host, such as that of a server which an agent wrote, but only for that
cookie's path. So each session has the pages in a random folder of its own, and its cookie is for that folder alone.
"""

import hmac
import secrets
from urllib.parse import urlencode, urlsplit

import attrs
from starlette.requests import Request
from starlette.responses import Response

from atomic.serve.access import access_of
from atomic.web.site import Site

SESSION_FOLDER = "/session/{session}"
"""The pattern of those folders, for routes."""
_COOKIE = "atomic-session"
_SESSION_SECONDS = 30 * 86_400
_SCOPES = ("full", "read")


@attrs.frozen
class Viewer:
    """Someone who has shown a token."""

    may_act: bool
    proof: str = ""
    """What a browser's forms carry, to show that they are this site's. Another site can make it send the cookie."""


def _signature(site: Site, *words: str) -> str:
    return hmac.digest(site.token.encode(), " ".join([*words, site.url]).encode(), "sha256").hex()


def new_session_folder() -> str:
    """Return the relative address of a folder that nobody else knows."""
    return f"session/{secrets.token_hex(8)}"


def _now(site: Site) -> float:
    return site.runtime.host.services.clock()


def scope_of(site: Site, token: str) -> str | None:
    """Return a token's scope, or `None` if the token does not open the pages."""
    access = access_of(site.token, token.strip().encode())
    return access.scope if access and access.scope in _SCOPES else None


def viewer_of(site: Site, request: Request) -> Viewer | None:
    """Return who sends a request, or `None` if it has neither a token nor a session."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and (scope := scope_of(site, token)):
        return Viewer(may_act=scope == "full")
    claim, _, signature = request.cookies.get(_COOKIE, "").rpartition(".")
    if not hmac.compare_digest(signature.encode(), _signature(site, "session", claim).encode()):
        return None
    scope, _, expires_at = claim.partition(".")
    if _now(site) >= int(expires_at):
        return None
    return Viewer(may_act=scope == "full", proof=_signature(site, "form", claim))


def start_session(site: Site, request: Request, response: Response, scope: str) -> None:
    """Give a browser the cookie that opens the pages in the request's folder. It is no token, and opens no more."""
    claim = f"{scope}.{int(_now(site)) + _SESSION_SECONDS}"
    public = urlsplit(site.public_url or "")
    came_by_tls = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    response.set_cookie(
        _COOKIE,
        f"{claim}.{_signature(site, 'session', claim)}",
        max_age=_SESSION_SECONDS,
        path=None,  # The browser then takes the folder of the sign-in page, wherever a proxy has put that.
        secure=came_by_tls or (public.scheme == "https" and public.hostname == request.url.hostname),
        httponly=True,
        samesite="lax",  # With "strict", a link in a chat app would always lead to the sign-in page.
    )


def ticket_link(site: Site, page: str = "") -> str:
    """Return a link that signs one browser in, and goes on to a page. It is worth nothing once it has been used."""
    ticket = secrets.token_urlsafe(24)
    site.tickets.add(ticket)
    return f"{site.url}/{new_session_folder()}/sign-in?{urlencode({'ticket': ticket, 'next': page}, safe='/')}"
