"""Puts the web server's routes together."""

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import BaseRoute

from atomic.web.hosts import HostCheck
from atomic.web.site import Site
from atomic.web.webhooks import webhook_route


def make_app(site: Site) -> Starlette:
    """Return the application that serves the site."""
    routes: list[BaseRoute] = [webhook_route(site)]
    return Starlette(routes=routes, middleware=[Middleware(HostCheck, site)])
