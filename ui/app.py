"""The app: a stack of views on one runtime."""

import contextlib
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from atomic.actors.core import lone
from atomic.control.runtime import Runtime
from atomic.control.views import PendingInput
from atomic.ui import leaving, onboarding
from atomic.ui.editor import Editor
from atomic.ui.keys import Keys
from atomic.ui.lines import Line, fit, paragraph, styled
from atomic.ui.main_chat import MainChat
from atomic.ui.options import Options
from atomic.ui.terminal import Terminal
from atomic.ui.theme import Theme, load_theme
from atomic.ui.view import View
from atomic.values.errors import AtomicError, InvalidInput
from atomic.values.settings import Settings, agent_dir
from atomic.values.terminal import printable

if TYPE_CHECKING:
    from atomic.ui.graph import GraphView

NARROWEST, LOWEST = 40, 8
_SPINNER = "◐◓◑◒"


class App:
    def __init__(self, options: Options) -> None:
        self.options, self.keys, self.theme = options, Keys(), Theme()
        self.terminal = Terminal(self)
        self.refresh = self.terminal.refresh
        self.main = None if options.run_id else MainChat(self)
        self.runtime: Runtime
        self.nursery: trio.Nursery
        self.farewell: list[str] = []
        """What to print once the terminal is given back."""
        self._stack: list[tuple[View, list[trio.CancelScope]]] = [(self.main, [])] if self.main else []
        """The views from the main chat inwards, each with the scopes of its tasks."""
        self._graphs: dict[str, GraphView] = {}
        self._scope = trio.CancelScope()
        self._still = os.environ.get("ATOMIC_REDUCED_MOTION", "0") not in ("", "0")
        self._theme_name: str | None = None
        self._flash = "", "", 0.0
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

    def follow_scheme(self, scheme: str) -> None:
        if not self._theme_name:
            self.theme = load_theme(scheme, list)

    # Tasks.

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """No failure of a command takes the app down, and the runs with it."""
        try:
            yield
        except Exception as raised:
            error = lone(raised)
            text = str(error) if isinstance(error, AtomicError | OSError) else f"Atomic has a bug: {error!r}"
            if self._stack:
                self.view.tell(text, "error")
            else:
                self.flash(text, "error")

    async def _reported(self, work: Callable[..., Awaitable[object]], *args: Any) -> None:
        with self._reporting():
            await work(*args)
        self.refresh()

    def spawn(self, work: Callable[..., Awaitable[object]], *args: Any) -> None:
        self.nursery.start_soon(self._reported, work, *args)

    def spawn_here(self, work: Callable[..., Awaitable[object]], *args: Any) -> None:
        """Work that ends when the user leaves the view."""
        self.spawn(self._scoped, self._stack[-1][1], work, *args)

    async def _scoped(self, scopes: list[trio.CancelScope], work: Callable[..., Awaitable[object]], *args: Any) -> None:
        with trio.CancelScope() as scope:
            scopes.append(scope)
            if any(scopes is each for _, each in self._stack):
                await work(*args)

    def _diagnose(self, source: str, message: str) -> None:
        self._stack[0][0].tell(f"{source}: {message}", "error") if self._stack else self.flash(message, "error")

    # Views.

    @property
    def view(self) -> View:
        return self._stack[-1][0]

    def push(self, view: View) -> None:
        self._stack.append((view, []))
        self.spawn_here(view.live)
        self.refresh()

    def up(self) -> None:
        if len(self._stack) > 1:
            for scope in self._stack.pop()[1]:
                scope.cancel()
        elif not self.main:
            self.spawn(self.leave)

    async def connect(self, run_id: str, stage: str | None = None, *, pick_stage: bool = False) -> None:
        from atomic.ui.graph import GraphView

        step = (await self.runtime.get_stage(run_id, stage)).node.id if stage else None
        run = await self.runtime.get_run(run_id)
        graph = self._graphs[run.run_id] = self._graphs.get(run.run_id) or GraphView(self, run)
        graph.run.update(run)
        self.push(graph)
        if step:
            graph.open(step)
        elif pick_stage:
            self.spawn_here(graph.switch, "stage")

    def widget_of(self, question: PendingInput) -> Callable[..., Any] | None:
        hosted = self.runtime.host.runs.value.get(question.run_id) if self.local else None
        return hosted.run.steps.widgets.get(question.initial or "") if hosted else None

    def elsewhere(self) -> list[Line]:
        """What a view that covers the main chat says of it."""
        if self.main and self.main.dialog:
            return [[("question", " ? The main chat needs an answer.")]]
        running = self.main.session.subagents.running if self.main and self.main.session else []
        return [[("muted", f" Subagents at work: {', '.join(task.agent for task in running)}")]] if running else []

    def flash(self, text: str, style: str = "warning") -> None:
        self._flash = text, style, time.monotonic() + 2.5 + len(text) / 25
        self.refresh()

    def _beat(self, seconds: float) -> int:
        self.terminal.refresh_in(1 if self._still else seconds)
        return 0 if self._still else int(time.monotonic() / seconds)

    def spinner(self) -> str:
        beat = self._beat(0.2)
        return "●" if self._still else _SPINNER[beat % len(_SPINNER)]

    def pulse(self) -> str:
        return ("accent bold", "accent", "muted", "accent")[self._beat(0.25) % 4]

    # The terminal's scene.

    def draw(self, width: int, height: int) -> list[Line]:
        if width < NARROWEST or height < LOWEST:
            return paragraph(f"Atomic needs {NARROWEST} columns and {LOWEST} rows.", width, "muted")
        lines = self.view.draw(width, height)[-height:] if self._stack else [[("muted", " Connecting…")]]
        text, style, until = self._flash
        if (left := until - time.monotonic()) > 0:
            self.terminal.refresh_in(left)
            rows = [
                styled(fit([("", " "), *row], width), "on:surface") for row in paragraph(text, width - 2, style)[:4]
            ]
            end = max(len(rows), self.view.foot_top if self._stack else 0)
            lines[end - len(rows) : end] = rows
        return lines

    def key(self, key: str) -> bool:
        if not self._stack:
            if key in ("ctrl+c", "ctrl+x"):
                self._scope.cancel()
            return False
        view, self._flash = self.view, ("", "", 0.0)
        editor = view.dialog.editor if view.dialog else view.editor
        with self._reporting():
            if key == "ctrl+x":
                self.up()
            elif self.keys.matches(key, "app.suspend"):
                self.terminal.screen.request_suspend()
            elif editor and self.keys.matches(key, "app.editor.external"):
                self.spawn(self._edit, editor)
            elif view.dialog:
                view.dialog.key(key)
            else:
                view.press(key)
        return len(key) > 1 or editor is None

    async def _edit(self, editor: Editor) -> None:
        editor.set(await self.terminal.edit(editor.text))

    def paste(self, text: str) -> None:
        if self._stack and (dialog := self.view.dialog):
            dialog.paste(text)
        elif self._stack and self.view.editor:
            self.view.editor.insert(text)

    def click(self, x: int, y: int) -> None:
        with self._reporting():
            if self._stack and (dialog := self.view.dialog):
                dialog.click(self.view.height - 3 - y)
            elif self._stack:
                self.view.click(x, y)

    def wheel(self, across: int, down: int, y: int) -> None:
        if self._stack and (dialog := self.view.dialog) and y >= self.view.foot_top:
            dialog.wheel(down)
        elif self._stack:
            self.view.scroll(across, down, y)

    def printed(self, text: str) -> None:
        if self.main:
            self.main.transcript.printed(text)
        elif text.strip():
            self.flash(text.strip().rpartition("\n")[2][:200], "muted")

    def copy(self, text: str) -> None:
        self.terminal.screen.copy_to_clipboard(text)
        self.terminal.screen.flush()
        self.flash(f"Copied {len(text):,} characters.", "muted")


def main(options: Options) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise InvalidInput("The app needs a terminal. For a program, use `atomic status`, `wait` or `stream`.")
    app = App(options)
    try:
        trio.run(app.run)
    except BaseExceptionGroup as group:
        raise lone(group) from None
    finally:
        with contextlib.suppress(OSError):
            print(*map(printable, app.farewell), sep="\n", end="\n" * bool(app.farewell), flush=True)
