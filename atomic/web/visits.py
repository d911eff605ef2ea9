"""One request for a page, and the checks that each goes through before its handler sees it."""

import functools
import hmac
from collections.abc import Awaitable, Callable
from typing import TypeAlias
from urllib.parse import parse_qs, urlsplit

import attrs
import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from atomic.control.runtime import Runtime
from atomic.notifications.links import DeadLink
from atomic.pages.documents import SERVED_POLICY, render
from atomic.pages.masking import remember_secrets
from atomic.serve.access import Forbidden
from atomic.values import limits
from atomic.values.errors import AtomicError, InvalidInput, WorkflowRunNotFoundError, WorkflowStageNotFoundError
from atomic.web.site import Site
from atomic.web.viewers import Viewer, new_session_folder, viewer_of

Fields: TypeAlias = dict[str, list[str]]
"""What a form has posted. A field of check boxes has several values."""

_HEADERS = {
    "Content-Security-Policy": SERVED_POLICY,
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_FORM_SECONDS = 60.0
_FROM_ELSEWHERE = "This form was not sent from this server's own page. Open the page again, and send it from there."


class FormTooLarge(AtomicError):
    """A form is past its limit."""


_ERROR_PAGES: list[tuple[type[AtomicError] | tuple[type[AtomicError], ...], int, str]] = [
    (DeadLink, 410, "Nothing to answer"),
    (Forbidden, 403, "Not allowed"),
    ((WorkflowRunNotFoundError, WorkflowStageNotFoundError), 404, "Not found"),
    (FormTooLarge, 413, "Too much text"),
    (InvalidInput, 422, "That did not work"),
    (AtomicError, 409, "That did not work"),
]


@attrs.define
class Visit:
    """A request, with who sent it and the ways to respond to it."""

    site: Site
    request: Request
    viewer: Viewer | None
    fields: Fields = attrs.Factory(dict)

    @property
    def runtime(self) -> Runtime:
        """The runtime, for a caller whom the journal records as a person on a page."""
        return self.site.runtime.acting_as("user:page")

    @property
    def is_post(self) -> bool:
        """Whether the request may change anything."""
        return self.request.method == "POST"

    @property
    def _whole_path(self) -> str:
        path: str = self.request.scope["raw_path"].decode("latin-1")
        return path.removeprefix("/")

    @property
    def path(self) -> str:
        """The page's address from the first page on, such as `runs/ID`, without the folder of its session."""
        if "session" in self.request.path_params:
            return "/".join(self._whole_path.split("/")[2:])
        return self._whole_path

    @property
    def top(self) -> str:
        """The relative address of the whole site, which holds the folders of the sessions."""
        return "../" * self._whole_path.count("/") or "./"

    @property
    def root(self) -> str:
        """The first page's address from this one. Links are relative, so that a proxy may put the site anywhere."""
        return "../" * self.path.count("/") or "./"

    def field(self, name: str) -> str:
        """Return the text of a posted field, which is empty if the form lacks it."""
        return self.fields.get(name, [""])[0]

    def number(self, name: str, default: int) -> int:
        """Return a whole number from the address's query."""
        text = self.request.query_params.get(name, "")
        return int(text) if text.isdecimal() and len(text) < 10 else default

    async def page(self, template: str, status_code: int = 200, /, **values: object) -> Response:
        """Return a page. It is made in a thread, so that a large one does not hold up the server's runs."""
        make = functools.partial(render, template, top=self.top, root=self.root, viewer=self.viewer, **values)
        return HTMLResponse(await trio.to_thread.run_sync(make), status_code)

    async def message(self, title: str, text: str, status_code: int = 200, tone: str = "failed") -> Response:
        """Return a page that says one thing. Its `tone` is the status whose colour it takes."""
        return await self.page("message.html", status_code, title=title, text=text, tone=tone)

    async def sign_in_page(self, next_page: str, problem: str | None = None) -> Response:
        """Return the sign-in page. Its form goes to a new folder, as anyone may have chosen this one."""
        return await self.page("sign_in.html", 401, next=next_page, problem=problem, new_folder=new_session_folder())

    def redirect(self, path: str) -> Response:
        """Send the browser on to another page of the site."""
        return RedirectResponse(self.root + path, 303)


Handler: TypeAlias = Callable[[Visit], Awaitable[Response]]


def page_route(
    site: Site, path: str, handler: Handler, methods: tuple[str, ...] = ("GET",), *, needs_token: bool = True
) -> Route:
    """Return the route of a page. A handler that needs no token must decide for itself whom it serves."""

    async def respond(request: Request) -> Response:
        visit = Visit(site, request, viewer_of(site, request) if needs_token else None)
        try:
            if needs_token and not visit.viewer:
                response = await visit.sign_in_page(visit.path)
                response.headers["WWW-Authenticate"] = "Bearer"
            else:
                if visit.is_post:
                    await _admit_form(visit)
                await trio.to_thread.run_sync(remember_secrets, site.runtime.settings.project)
                response = await handler(visit)
        except AtomicError as error:
            _, status, title = next(row for row in _ERROR_PAGES if isinstance(error, row[0]))
            response = await visit.message(title, str(error), status, "cancelled" if status == 410 else "failed")
        except Exception as error:
            site.runtime.host.services.diagnose("pages", f"{path} failed: {error!r}")  # The real path may be a secret.
            response = await visit.message("Something went wrong", "The server has printed the error.", 500)
        response.headers.update(_HEADERS)
        return response

    return Route(path, respond, methods=list(methods))


async def _admit_form(visit: Visit) -> None:
    """Read a posted form into the visit, or raise `Forbidden` if its sender may not post it."""
    if _is_from_another_site(visit):
        raise Forbidden(_FROM_ELSEWHERE)
    if visit.viewer and not visit.viewer.may_act:
        raise Forbidden("Your token may only read.")
    visit.fields = await _read_form(visit.request)
    if visit.viewer and not hmac.compare_digest(visit.field("proof").encode(), visit.viewer.proof.encode()):
        raise Forbidden(_FROM_ELSEWHERE)


def _is_from_another_site(visit: Visit) -> bool:
    """Return whether the browser says so. Where it does not say, the form's proof or the link's signature decides."""
    headers = visit.request.headers
    if sender := headers.get("sec-fetch-site"):
        return sender not in ("same-origin", "none")
    origin = headers.get("origin", "null")  # A page that sends no referrer sends no origin either.
    own_hosts = (headers["host"], urlsplit(visit.site.public_url or visit.site.url).netloc)
    return origin != "null" and origin.partition("://")[2] not in own_hosts


async def _read_form(request: Request) -> Fields:
    body = bytearray()
    try:
        with trio.fail_after(_FORM_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.FORM_BYTES:
                    raise FormTooLarge(f"A form may have at most {limits.FORM_BYTES >> 20} MiB. Use: atomic answer")
        fields = parse_qs(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=1000)
    except (ClientDisconnect, trio.TooSlowError, ValueError):
        raise InvalidInput("The form did not arrive whole, or is not in UTF-8.") from None
    # A browser sends each line break as CRLF.
    return {name: [value.replace("\r\n", "\n") for value in values] for name, values in fields.items()}
