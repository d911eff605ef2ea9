"""The views on the screen. The top one is drawn and gets the input, and a view's tasks end when it is left."""

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any

import attrs
import trio

from atomic.actors.core import lone
from atomic.ui.attention import Attention
from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.terminal.lines import Line, fit, paragraph, styled
from atomic.ui.terminal.screen import Terminal
from atomic.ui.terminal.theme import BUILT_IN, Theme
from atomic.ui.widgets.editor import Editor
from atomic.ui.widgets.view import View, Work
from atomic.values.errors import AtomicError

MIN_COLUMNS = 40
MIN_ROWS = 8
_SPINNER = "◐◓◑◒"
_PULSE = ("accent bold", "accent", "muted", "accent")


@attrs.define(eq=False)
class _OpenView:
    view: View
    scopes: list[trio.CancelScope] = attrs.Factory(list)
    """The scopes of the tasks that end when the user leaves the view."""


@attrs.frozen
class _Flash:
    text: str
    style: str
    until: float


class ViewStack:
    """The `Drawable` that the terminal draws, and the `Display` that the views use."""

    nursery: trio.Nursery
    """Where the views' tasks run. The app sets it."""

    def __init__(self) -> None:
        self.keys = KeyBindings()
        self.theme = Theme()
        self.terminal = Terminal(self)
        self.attention = Attention(self.terminal)
        self.lifetime = trio.CancelScope()
        """The app runs inside this scope, and `close` cancels it."""
        self.on_leaving_first_view: Work | None = None
        """What to do when the user goes up from the first view."""
        self._stack: list[_OpenView] = []
        self._reduced_motion = os.environ.get("ATOMIC_REDUCED_MOTION", "0") not in ("", "0")
        self._theme_is_chosen = False
        self._flash: _Flash | None = None

    def close(self) -> None:
        """End the app."""
        self.lifetime.cancel()

    # Tasks.

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Show what the block raises as a message, so that no failed command takes down the app and its runs."""
        try:
            yield
        except Exception as raised:
            text = _describe(lone(raised))
            if self._stack:
                self.top.tell(text, "error")
            else:
                self.flash(text, "error")

    def spawn(self, work: Work, *args: Any) -> None:
        """Start a task that may last as long as the app. An error in it is shown to the user."""

        async def run() -> None:
            with self.reporting_errors():
                await work(*args)
            self.refresh()

        self.nursery.start_soon(run)

    def spawn_in_view(self, work: Work, *args: Any) -> None:
        """Start a task that is cancelled when the user leaves the view that is now on top."""
        opened = self._stack[-1]

        async def run() -> None:
            with trio.CancelScope() as scope:
                opened.scopes.append(scope)
                if opened in self._stack:  # The user may have left before the task began.
                    await work(*args)

        self.spawn(run)

    # Views.

    @property
    def top(self) -> View:
        """The view that is on the screen."""
        return self._stack[-1].view

    def start_with(self, view: View) -> None:
        """Put a view in the very first frame, before any task can run. Its `follow` is not called."""
        self._stack.append(_OpenView(view))

    def push(self, view: View) -> None:
        """Show a view over the others, and have it follow what it shows."""
        self._stack.append(_OpenView(view))
        self.spawn_in_view(view.follow)
        self.refresh()

    def go_up(self) -> None:
        """Leave the top view for the one under it."""
        if len(self._stack) > 1:
            for scope in self._stack.pop().scopes:
                scope.cancel()
        elif self.on_leaving_first_view:
            self.spawn(self.on_leaving_first_view)

    # Messages and animation.

    def refresh(self) -> None:
        """Have the screen drawn again soon."""
        self.terminal.refresh()

    def refresh_in(self, seconds: float) -> None:
        """Have the screen drawn again within this time. It holds for one frame."""
        self.terminal.refresh_in(seconds)

    def flash(self, text: str, style: str = "warning") -> None:
        """Show a message above the foot, for long enough to read it or until the next key."""
        self._flash = _Flash(text, style, until=time.monotonic() + 2.5 + len(text) / 25)
        self.refresh()

    def show_diagnostic(self, source: str, message: str) -> None:
        """Show a problem that the runtime reports. It goes to the first view, since a chat keeps it."""
        if self._stack:
            self._stack[0].view.tell(f"{source}: {message}", "error")
        else:
            self.flash(message, "error")

    def spinner(self) -> str:
        """Return the spinner's character for this frame, and ask for the next frame."""
        step = self._animation_step(0.2)
        return "●" if self._reduced_motion else _SPINNER[step % len(_SPINNER)]

    def pulse(self) -> str:
        """Return the style of a pulsing mark for this frame, and ask for the next frame."""
        return _PULSE[self._animation_step(0.25) % len(_PULSE)]

    def _animation_step(self, seconds_each: float) -> int:
        if self._reduced_motion:
            self.refresh_in(1)  # Clocks still go.
            return 0
        self.refresh_in(seconds_each)
        return int(time.monotonic() / seconds_each)

    def use_theme(self, theme: Theme) -> None:
        """Use the theme that the user chose, whatever the terminal's colour scheme is from now on."""
        self.theme = theme
        self._theme_is_chosen = True

    # The methods of `Drawable`, which documents them.

    def draw(self, width: int, height: int) -> list[Line]:
        if width < MIN_COLUMNS or height < MIN_ROWS:
            return paragraph(f"Atomic needs {MIN_COLUMNS} columns and {MIN_ROWS} rows.", width, "muted")
        lines = self._draw_top(width, height)
        if self._flash:
            self._draw_flash(self._flash, lines, width)
        return lines

    def _draw_top(self, width: int, height: int) -> list[Line]:
        if not self._stack:
            return [[("muted", " Connecting…")]]
        try:
            return self.top.draw(width, height)[-height:]
        except Exception as error:  # Ending the app would stop its runs.
            return paragraph(f"This view cannot be drawn. {_describe(error)}", width, "error")[:height]

    def _draw_flash(self, flash: _Flash, lines: list[Line], width: int) -> None:
        """Replace the rows above the foot with the message, unless its time is up."""
        seconds_left = flash.until - time.monotonic()
        if seconds_left <= 0:
            return
        self.refresh_in(seconds_left)
        wrapped = paragraph(flash.text, width - 2, flash.style)[:4]
        rows = [styled(fit([("", " "), *row], width), "on:surface") for row in wrapped]
        end = max(len(rows), self.top.foot_top if self._stack else 0)
        lines[end - len(rows) : end] = rows

    def key(self, key: str) -> bool:
        if not self._stack:
            if key in ("ctrl+c", "ctrl+x"):
                self.close()
            return False
        self._flash = None
        self.attention.note_key()
        view = self.top
        editor = view.dialog.editor if view.dialog else view.editor
        with self.reporting_errors():
            if key == "ctrl+x":
                self.go_up()
            elif self.keys.matches(key, "app.suspend"):
                self.terminal.screen.request_suspend()
            elif editor and self.keys.matches(key, "app.editor.external"):
                self.spawn(self._edit_externally, editor)
            elif view.dialog:
                view.dialog.key(key)
            else:
                view.press(key)
        only_typed = len(key) == 1 and editor is not None
        return not only_typed

    async def _edit_externally(self, editor: Editor) -> None:
        editor.set(await self.terminal.edit(editor.text_to_edit()))

    def paste(self, text: str) -> None:
        if not self._stack:
            return
        if self.top.dialog:
            self.top.dialog.paste(text)
        elif self.top.editor:
            with self.reporting_errors():
                self.top.editor.paste(text)

    def click(self, x: int, y: int) -> None:
        if not self._stack:
            return
        with self.reporting_errors():
            if self.top.dialog:
                last_control = self.top.height - 3  # The dialog's border and its hints come after that row.
                self.top.dialog.click(last_control - y)
            else:
                self.top.click(x, y)

    def wheel(self, across: int, down: int, y: int) -> None:
        if not self._stack:
            return
        if self.top.dialog and y >= self.top.foot_top:
            self.top.dialog.wheel(down)
        else:
            self.top.scroll(across, down, y)

    def printed(self, text: str) -> None:
        if self._stack:
            self._stack[0].view.show_printed(text)
        elif text.strip():
            self.flash(text.strip().rpartition("\n")[2][:200], "muted")

    def follow_scheme(self, scheme: str) -> None:
        if not self._theme_is_chosen:
            self.theme = Theme(BUILT_IN[scheme])

    def copy(self, text: str) -> None:
        self.terminal.screen.copy_to_clipboard(text)
        self.terminal.screen.flush()
        self.flash(f"Copied {len(text):,} characters.", "muted")


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, AtomicError | OSError) else f"Atomic has a bug: {error!r}"
