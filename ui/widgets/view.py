"""A view fills the screen: it has a body, and at its foot either its own controls or a dialog."""

import abc
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import trio

from atomic.ui.attention import Attention
from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.terminal.lines import Line
from atomic.ui.widgets.dialogs import Dialog
from atomic.ui.widgets.editor import Editor

Work = Callable[..., Awaitable[object]]


class Display(Protocol):
    """What a view may ask of the stack that shows it. `ViewStack` documents each method."""

    keys: KeyBindings
    attention: Attention
    nursery: trio.Nursery

    def refresh(self) -> None: ...
    def refresh_in(self, seconds: float) -> None: ...
    def flash(self, text: str, style: str = "warning") -> None: ...
    def copy(self, text: str) -> None: ...
    def spinner(self) -> str: ...
    def pulse(self) -> str: ...
    def spawn(self, work: Work, *args: Any) -> None: ...
    def spawn_in_view(self, work: Work, *args: Any) -> None: ...
    def push(self, view: "View") -> None: ...
    def go_up(self) -> None: ...


class View(abc.ABC):
    """One whole screen of the app, such as a chat or a graph."""

    def __init__(self, display: Display) -> None:
        self.display = display
        self.keys = display.keys
        self.editor: Editor | None = None
        """The field that typing goes to while no dialog is open."""
        self.height = 0
        """How many rows the body and the foot had in the last frame."""
        self.foot_top = 0
        """The row at which the foot began in the last frame."""
        self._dialogs: list[Dialog] = []

    async def follow(self) -> None:
        """Keep what the view shows up to date. This is cancelled when the user leaves the view."""

    @abc.abstractmethod
    def body(self, width: int, height: int) -> list[Line]:
        """Return the rows above the foot."""

    @abc.abstractmethod
    def foot(self, width: int, height: int) -> list[Line]:
        """Return the view's own controls, which are shown while no dialog is."""

    def status(self, width: int) -> list[Line]:
        """Return the last rows of the screen, which a dialog does not cover."""
        return []

    def press(self, key: str) -> None:
        """Handle a key while no dialog is open."""

    def scroll(self, across: int, down: int, y: int) -> None:
        """Handle a turn of the mouse wheel at row `y`, outside any dialog."""

    def click(self, x: int, y: int) -> None:
        """Handle a click while no dialog is open."""

    def tell(self, text: str, role: str = "note") -> None:
        """Show the user a message. The role `error` marks a failure."""
        self.display.flash(text, "error" if role == "error" else "warning")

    def show_printed(self, text: str) -> None:
        """Show what other code in this process has printed, which would otherwise damage the screen."""
        last_line = text.strip().rpartition("\n")[2]
        if last_line:
            self.display.flash(last_line[:200], "muted")

    async def ask(self, dialog: Dialog) -> Any:
        """Show a dialog, after any that are open, and return its answer. Asked again, it still holds its draft."""
        dialog.closed = trio.Event()
        self._dialogs.append(dialog)
        self.display.refresh()
        try:
            await dialog.closed.wait()
            return dialog.value
        finally:
            self._dialogs.remove(dialog)
            self.display.refresh()

    @property
    def dialog(self) -> Dialog | None:
        """The dialog that has the keyboard."""
        return next((each for each in self._dialogs if not each.closed.is_set()), None)

    def draw(self, width: int, height: int) -> list[Line]:
        """Return the whole screen. The body gets the rows that the status and the foot leave."""
        status = self.status(width)
        self.height = height - len(status)
        if self.dialog:
            left_to_body = 1 if self.dialog.fills_screen else 4
            foot = self.dialog.draw(width, max(8, self.height - left_to_body))
        else:
            foot = self.foot(width, self.height)
        room = max(0, self.height - len(foot))
        self.foot_top = room
        body = self.body(width, room)[:room] if room else []
        padding: list[Line] = [[] for _ in range(room - len(body))]
        return [*body, *padding, *foot, *status]
