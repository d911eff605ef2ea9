"""The views on the screen. The top one is drawn and gets the input, and a view's tasks end when it is left."""

import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import trio

from atomic.actors.core import lone
from atomic.ui.terminal.keys import Keys
from atomic.ui.terminal.lines import Line, fit, paragraph, styled
from atomic.ui.terminal.screen import Terminal
from atomic.ui.terminal.theme import Theme, load_theme
from atomic.ui.widgets.editor import Editor
from atomic.ui.widgets.view import View
from atomic.values.errors import AtomicError

NARROWEST, LOWEST = 40, 8
_SPINNER = "◐◓◑◒"


class ViewStack:
    def __init__(self) -> None:
        self.keys, self.theme = Keys(), Theme()
        self.terminal = Terminal(self)
        self.refresh = self.terminal.refresh
        self.nursery: trio.Nursery
        self._stack: list[tuple[View, list[trio.CancelScope]]] = []
        """From the first view inwards, each with the scopes of its tasks."""
        self._scope = trio.CancelScope()
        """Cancelling it ends the app."""
        self._still = os.environ.get("ATOMIC_REDUCED_MOTION", "0") not in ("", "0")
        self._theme_name: str | None = None
        """The theme that the user chose. Without one, it follows the terminal's scheme."""
        self._flash = "", "", 0.0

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
        if text.strip():
            self.flash(text.strip().rpartition("\n")[2][:200], "muted")

    def follow_scheme(self, scheme: str) -> None:
        if not self._theme_name:
            self.theme = load_theme(scheme, list)

    def copy(self, text: str) -> None:
        self.terminal.screen.copy_to_clipboard(text)
        self.terminal.screen.flush()
        self.flash(f"Copied {len(text):,} characters.", "muted")
