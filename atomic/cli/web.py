"""`atomic web`."""

import os
import sys
import webbrowser

import click
import trio

from atomic.cli import output
from atomic.cli.derived import extra_packages, shared_options, with_runtime
from atomic.cli.detaching import detach
from atomic.cli.signals import on_signals
from atomic.control.runtime import Runtime
from atomic.web.server import open_own_pages
from atomic.web.viewers import ticket_link


def _has_desktop() -> bool:
    """Return whether a browser would open in a window. Without one, Python starts a text browser in this terminal."""
    return sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


@click.command(params=shared_options())
@click.argument("run", required=False)
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The default is any free port.")
@click.option("--no-open", is_flag=True, help="Only print the link.")
def web(run: str | None, port: int, no_open: bool) -> None:
    """Open this project's runs, or one of them, in a browser."""
    packages = extra_packages()

    async def take_up(runtime: Runtime, run_id: str) -> None:
        await detach(runtime, run_id, {}, packages)  # So that closing the pages stops no run.

    async def work(runtime: Runtime) -> None:
        page = f"runs/{(await runtime.get_standing(run)).run_id}" if run else ""
        async with open_own_pages(runtime, take_up, port=port) as site:
            with trio.CancelScope() as serving, on_signals(serving.cancel):
                link = ticket_link(site, page)
                output.result(f"{link}\nThis link signs one browser in. Ctrl+C stops.", {"url": link, "web": site.url})
                if _has_desktop() and not no_open:
                    await trio.to_thread.run_sync(webbrowser.open, ticket_link(site, page), abandon_on_cancel=True)
                await trio.sleep_forever()

    with_runtime(work)
