"""`atomic serve`."""

import contextlib
import gc
import resource
import ssl
from typing import get_args

import click
import trio

from atomic.cli import output
from atomic.cli.derived import shared_options, with_runtime
from atomic.cli.signals import on_signals
from atomic.control.runtime import Runtime
from atomic.serve.access import Scope, stored_token, token_file, token_for
from atomic.values import limits
from atomic.values.errors import InvalidInput

_PORT = 7340
_WEB_PORT = 7440
_FILE = click.Path(exists=True, dir_okay=False)


def announce(url: str, token: str, web: str | None = None) -> None:
    """Print where a server listens. Only `--json` gives the token itself."""
    text = f"Serving on {url}. The token is in {token_file()}. Ctrl+C stops."
    data = {"url": url, "token": token}
    if web:
        text += f"\nPages and webhooks are at {web}"
        data["web"] = web
    output.result(text, data)


def _tls(cert: str | None, key: str | None) -> ssl.SSLContext | None:
    if not (cert or key):
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert or "", key)
    except OSError as error:
        raise InvalidInput(f"--cert and --key must be a certificate and its key, in PEM files: {error}") from None
    return context


def _allow_more_open_files() -> None:
    """Raise the limit on open files to what the most connections need, as far as the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(hard, 2 * limits.WEBSOCKET_CONNECTIONS)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


@click.command(params=shared_options())
@click.option("--port", type=click.IntRange(0, 65535), default=_PORT, show_default=True, help="0 takes any free port.")
@click.option(
    "--web-port",
    type=click.IntRange(0, 65535),
    help=f"The port of the pages and webhooks. The default is {_WEB_PORT}, or with another --port any free one.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs --cert.")
@click.option("--origin", "origins", multiple=True, metavar="URL", help="A web page's origin that may connect.")
@click.option("--cert", type=_FILE, help="A TLS certificate, in PEM.")
@click.option("--key", type=_FILE, help="Its private key.")
@click.option(
    "--print-token", "scope", type=click.Choice(get_args(Scope)), help="Print a token with this scope, and exit."
)
def serve(
    port: int,
    web_port: int | None,
    host: str,
    origins: tuple[str, ...],
    cert: str | None,
    key: str | None,
    scope: Scope | None,
) -> None:
    """Host this project's runs, and serve them and Intercom on a websocket, with pages and webhooks."""
    if scope:
        token = token_for(stored_token(), scope)
        output.result(token, {"token": token})
        return
    # Printing a token needs neither server, and nor does `atomic mcp`, which imports this module.
    from atomic.serve.endpoint import open_endpoint
    from atomic.web.server import open_web

    if web_port is None:
        web_port = _WEB_PORT if port == _PORT else 0
    tls = _tls(cert, key)
    _allow_more_open_files()
    gc.set_threshold(20_000)  # Each collection walks every connection's objects, and holds up all of them.

    async def work(runtime: Runtime) -> None:
        stopped = trio.Event()
        with on_signals(stopped.set):
            async with (
                open_endpoint(runtime, host=host, port=port, origins=origins, tls=tls) as endpoint,
                runtime.working(),
                open_web(runtime, host=host, port=web_port, tls=tls) as site,
            ):
                announce(endpoint.url, endpoint.token, site.url)
                await stopped.wait()

    with_runtime(work)
