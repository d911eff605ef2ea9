"""The app: it takes over the terminal, opens a runtime, and shows the main chat or one run's graph."""

import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from atomic.actors.core import unwrapped
from atomic.ui.chat import onboarding
from atomic.ui.chat.commands import COMMANDS
from atomic.ui.chat.main import MainChat
from atomic.ui.connection import RuntimeHandle
from atomic.ui.leaving import Leaving
from atomic.ui.options import Options
from atomic.ui.preferences import Preferences
from atomic.ui.widgets.stack import ViewStack
from atomic.values.errors import InvalidInput
from atomic.values.terminal import printable

if TYPE_CHECKING:
    from atomic.ui.graph.view import GraphView


class App:
    """Assembles the app's parts, and runs them until the user leaves. No part refers back to it."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._views = ViewStack()
        self._connection = RuntimeHandle()
        self._preferences = Preferences(self._views, self._connection)
        self._graphs: dict[str, GraphView] = {}
        self.leaving = Leaving(self._views, self._connection, options)
        self._chat: MainChat | None = None
        if options.run_id:
            self._views.on_leaving_first_view = self.leaving.leave
        else:
            self._chat = MainChat(
                self._views,
                self._connection,
                options=options,
                preferences=self._preferences,
                leaving=self.leaving,
                commands=COMMANDS,
                open_run=self._open_run,
            )
            self._views.start_with(self._chat)

    async def run(self) -> None:
        """Run until the user leaves, the terminal hangs up, or a signal ends the process."""
        views = self._views

        async def close_after(wait: Callable[[], Awaitable[object]]) -> None:
            await wait()
            views.close()

        has_light_background = os.environ.get("COLORFGBG", "").endswith((";15", ";7"))
        views.follow_scheme("light" if has_light_background else "dark")
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals, views.terminal.taken():
            async with trio.open_nursery() as nursery:
                views.nursery = nursery
                nursery.start_soon(close_after, views.terminal.run)
                nursery.start_soon(close_after, signals.__anext__)
                with views.lifetime:
                    await self._use_runtime()
                nursery.cancel_scope.cancel()

    async def _use_runtime(self) -> None:
        if self._chat:
            await onboarding.ask_for_trust(self._chat)
        outer_nursery = self._views.nursery

        def reopen() -> None:
            """Close the runtime and open another, which is how changed settings take effect."""
            self._views.nursery = outer_nursery  # What the user sends meanwhile waits there for the next session.
            runtime_scope.cancel()

        while True:
            with trio.CancelScope() as runtime_scope:
                await self._serve_views(reopen)

    async def _serve_views(self, reopen: Callable[[], None]) -> None:
        async with self._options.open_runtime(on_diagnostic=self._views.show_diagnostic) as runtime:
            self._connection.runtime = runtime
            try:
                # From here on, the views' tasks end before the runtime closes.
                async with trio.open_nursery() as self._views.nursery:
                    await self._show_first_view(reopen)
            finally:
                with trio.CancelScope(shield=True):
                    await self.leaving.quit_runs()

    async def _show_first_view(self, reopen: Callable[[], None]) -> None:
        self._preferences.load()
        self._views.attention.show_title()
        self._views.refresh()
        if self._chat:
            self._views.spawn(onboarding.begin, self._chat, reopen)
            await self._chat.run_sessions()
        else:
            await self._open_run(str(self._options.run_id), self._options.stage_id)
            await trio.sleep_forever()

    async def _open_run(self, run_id: str, stage: str | None = None, *, pick_stage: bool = False) -> None:
        """Show a run's graph, and over it the chat of `stage`, or with `pick_stage` the list of its stages."""
        from atomic.ui.graph.view import GraphView  # The main chat starts without the graph's modules.

        runtime = self._connection.runtime
        step = None
        if stage:
            step = (await runtime.get_stage(run_id, stage)).node.id
        run = await runtime.get_run(run_id)
        if run.run_id not in self._graphs:
            self._graphs[run.run_id] = GraphView(
                self._views, self._connection, run, main_chat=self._chat, open_run=self._open_run
            )
        graph = self._graphs[run.run_id]
        graph.update(run)
        self._views.push(graph)
        if step:
            graph.open(step)
        elif pick_stage:
            self._views.spawn_in_view(graph.pick_step, "stage")


def main(options: Options) -> None:
    """Run the app, and then print how to go on with the runs that it had. Raises `InvalidInput` without a terminal."""
    if not (os.isatty(0) and os.isatty(1)):
        raise InvalidInput("The app needs a terminal. For a program, use `atomic status`, `wait` or `stream`.")
    app = App(options)
    try:
        with unwrapped():
            trio.run(app.run)
    finally:
        with contextlib.suppress(OSError):  # The terminal may have hung up.
            for message in app.leaving.exit_messages:
                print(printable(message), flush=True)
