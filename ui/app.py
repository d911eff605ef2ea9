"""The app: it opens a runtime, and shows its chat and its runs."""

import contextlib
import os
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from atomic.actors.core import unwrapped
from atomic.control.operations.steering import find_widget
from atomic.control.runtime import Runtime
from atomic.control.views import PendingInput
from atomic.ui import leaving, onboarding
from atomic.ui.chat.main import MainChat
from atomic.ui.options import Options
from atomic.ui.terminal.lines import Line
from atomic.ui.terminal.theme import load_theme
from atomic.ui.widgets.stack import ViewStack
from atomic.values.errors import InvalidInput
from atomic.values.settings import Settings, agent_dir
from atomic.values.terminal import printable

if TYPE_CHECKING:
    from atomic.ui.graph.view import GraphView


class App(ViewStack):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self.main = None if options.run_id else MainChat(self)
        if self.main:
            self._stack.append((self.main, []))
        self.runtime: Runtime
        self.farewell: list[str] = []
        """What to print once the terminal is given back."""
        self._graphs: dict[str, GraphView] = {}
        self._leaving = False

    # Its life.

    async def run(self) -> None:
        async def stop_after(wait: Callable[[], Awaitable[object]]) -> None:
            await wait()
            self._scope.cancel()

        self.follow_scheme("light" if os.environ.get("COLORFGBG", "").endswith((";15", ";7")) else "dark")
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals, self.terminal.taken():
            async with trio.open_nursery() as self.nursery:
                outer = self.nursery
                outer.start_soon(stop_after, self.terminal.run)
                outer.start_soon(stop_after, signals.__anext__)
                with self._scope:
                    await self._live()
                outer.cancel_scope.cancel()

    async def _live(self) -> None:
        if self.main:
            await onboarding.trust(self.main)
        async with self.options.open_runtime(on_diagnostic=self._diagnose) as self.runtime:
            try:
                async with trio.open_nursery() as self.nursery:
                    self.configure()
                    self.refresh()
                    if self.main:
                        await self.main.live()
                    await self.connect(str(self.options.run_id), self.options.stage_id)
                    await trio.sleep_forever()
            finally:
                with trio.CancelScope(shield=True):
                    await leaving.quit_runs(self)

    def _diagnose(self, source: str, message: str) -> None:
        if self._stack:
            self._stack[0][0].tell(f"{source}: {message}", "error")
        else:
            self.flash(message, "error")

    @property
    def local(self) -> bool:
        """Whether the runtime is in this process, and not behind an endpoint."""
        return isinstance(getattr(self, "runtime", None), Runtime)

    def acting(self) -> Runtime:
        """The runtime on behalf of the main chat, which is then told of the runs that it resumes."""
        return self.main.session.workflows if self.main and self.main.session else self.runtime

    async def leave(self) -> None:
        if not self._leaving:
            self._leaving = True
            try:
                if await leaving.settle_runs(self, "Leave"):
                    self._scope.cancel()
            finally:
                self._leaving = False

    # Settings.

    def resource_folders(self) -> list[Path]:
        packages = self.runtime.host.services.packages() if self.local else ()
        return [*Settings.load(Path.cwd()).folders, *packages]

    def configure(self) -> None:
        """A mistake in the keys does not cost the theme, nor the other way round."""
        with self._reporting():
            self.keys.read(agent_dir() / "keybindings.json")
        with self._reporting():
            if name := Settings.load(Path.cwd()).get("theme", str, ""):
                self.use_theme(name)

    def use_theme(self, name: str) -> None:
        self.theme, self._theme_name = load_theme(name, self.resource_folders), name

    # Views.

    def up(self) -> None:
        if len(self._stack) > 1 or self.main:
            super().up()
        else:
            self.spawn(self.leave)

    async def connect(self, run_id: str, stage: str | None = None, *, pick_stage: bool = False) -> None:
        from atomic.ui.graph.view import GraphView

        step = (await self.runtime.get_stage(run_id, stage)).node.id if stage else None
        run = await self.runtime.get_run(run_id)
        graph = self._graphs[run.run_id] = self._graphs.get(run.run_id) or GraphView(self, run)
        graph.run.update(run)
        self.push(graph)
        if step:
            graph.open(step)
        elif pick_stage:
            self.spawn_here(graph.switch, "stage")

    async def widget_of(self, question: PendingInput) -> Callable[..., Any] | None:
        if not self.local:
            return None
        return await find_widget(self.runtime.host, question.run_id, question.initial or "")

    def elsewhere(self) -> list[Line]:
        """What a view that covers the main chat says of it."""
        if self.main and self.main.dialog:
            return [[("question", " ? The main chat needs an answer.")]]
        running = self.main.session.subagents.running if self.main and self.main.session else []
        return [[("muted", f" Subagents at work: {', '.join(task.agent for task in running)}")]] if running else []

    def printed(self, text: str) -> None:
        if self.main:
            self.main.transcript.printed(text)
        else:
            super().printed(text)


def main(options: Options) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise InvalidInput("The app needs a terminal. For a program, use `atomic status`, `wait` or `stream`.")
    app = App(options)
    try:
        with unwrapped():
            trio.run(app.run)
    finally:
        with contextlib.suppress(OSError):
            print(*map(printable, app.farewell), sep="\n", end="\n" * bool(app.farewell), flush=True)
