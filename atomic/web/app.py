"""Puts the web server's routes together."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import BaseRoute, Mount, Router

from atomic.web.hosts import HostCheck
from atomic.web.questions import question_routes
from atomic.web.runs import run_routes
from atomic.web.signing_in import sign_in_route
from atomic.web.site import Site
from atomic.web.unread_bodies import CloseAfterUnreadBody
from atomic.web.viewers import SESSION_FOLDER
from atomic.web.webhooks import webhook_route


def make_app(site: Site, *, webhooks: bool) -> Starlette:
    """Return the application that serves the site's pages, and if asked its webhooks."""
    pages = [*run_routes(site), *question_routes(site)]
    # Behind a proxy, the server does not know its own address, so it cannot add a slash by a redirect.
    session = Router([sign_in_route(site), *pages], redirect_slashes=False)
    routes: list[BaseRoute] = [*pages, Mount(SESSION_FOLDER, session)]
    if webhooks:
        routes.append(webhook_route(site))
    app = Starlette(routes=routes, middleware=[Middleware(CloseAfterUnreadBody), Middleware(HostCheck, site)])
    app.router.redirect_slashes = False
    return app
