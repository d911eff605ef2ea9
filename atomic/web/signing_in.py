"""The page that turns a token, or a ticket from `atomic web`, into a browser's session."""

import re

from starlette.responses import Response
from starlette.routing import Route

from atomic.web.site import Site
from atomic.web.viewers import scope_of, start_session, viewer_of
from atomic.web.visits import Visit, page_route


def sign_in_route(site: Site) -> Route:
    """Return the route that begins a session. It belongs only in the folder of one."""
    return page_route(site, "/sign-in", _sign_in, ("GET", "POST"), needs_token=False)


async def _sign_in(visit: Visit) -> Response:
    site, query = visit.site, visit.request.query_params
    page = visit.field("next") or query.get("next", "")
    if not re.fullmatch(r"runs/[\w/-]+", page):  # So that no link leads through here to another site.
        page = ""
    scope = problem = None
    if visit.is_post:
        scope = scope_of(site, visit.field("token"))
        problem = "That token does not open these pages."
    elif query.get("ticket") in site.tickets:
        site.tickets.remove(query["ticket"])
        scope = "full"
    elif viewer_of(site, visit.request):
        return visit.redirect(page)
    elif "ticket" in query:
        problem = "That link has been used. Run `atomic web` again, or sign in with the token."
    if scope is None:
        return await visit.sign_in_page(page, problem)
    response = visit.redirect(page)
    start_session(site, visit.request, response, scope)
    return response
