"""Puts the web server's routes together."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import BaseRoute

from atomic.web.hosts import HostCheck
from atomic.web.questions import question_routes
from atomic.web.runs import run_routes
from atomic.web.signing_in import sign_in_route
from atomic.web.site import Site
from atomic.web.webhooks import webhook_route


def make_app(site: Site, *, webhooks: bool) -> Starlette:
    """Return the application that serves the site's pages, and if asked its webhooks."""
    routes: list[BaseRoute] = [sign_in_route(site), *run_routes(site), *question_routes(site)]
    if webhooks:
        routes.append(webhook_route(site))
    app = Starlette(routes=routes, middleware=[Middleware(HostCheck, site)])
    app.router.redirect_slashes = False  # Behind a proxy, the server does not know its own address.
    return app
