"""A whole screen: a body, and at its foot either its own controls or a dialog."""

import abc
from typing import TYPE_CHECKING, Any

import trio

from atomic.ui.terminal.lines import Line
from atomic.ui.widgets.dialogs import Dialog
from atomic.ui.widgets.editor import Editor

if TYPE_CHECKING:
    from atomic.ui.app import App


class View(abc.ABC):
    def __init__(self, app: "App") -> None:
        self.app, self.keys = app, app.keys
        self.dialogs: list[Dialog] = []
        """The first has the keyboard, and the others wait their turn."""
        self.editor: Editor | None = None
        self.foot_top = self.height = 0

    async def live(self) -> None:
        """Follows what it shows, until the user leaves it."""

    @abc.abstractmethod
    def body(self, width: int, height: int) -> list[Line]:
        """The rows above the foot."""

    @abc.abstractmethod
    def foot(self, width: int, height: int) -> list[Line]:
        """Its own controls, shown while no dialog is."""

    def status(self, width: int) -> list[Line]:
        """The last rows, which a dialog does not cover."""
        return []

    def press(self, key: str) -> None:
        """A key that no dialog has taken."""

    def scroll(self, across: int, down: int, y: int) -> None:
        """The wheel, outside any dialog."""

    def click(self, x: int, y: int) -> None:
        """A click, outside any dialog."""

    def tell(self, text: str, role: str = "note") -> None:
        self.app.flash(text, "error" if role == "error" else "warning")

    async def ask(self, dialog: Dialog) -> Any:
        """A dialog can be asked again, and still holds its draft."""
        dialog.closed = trio.Event()
        self.dialogs.append(dialog)
        self.app.refresh()
        try:
            await dialog.closed.wait()
            return dialog.value
        finally:
            self.dialogs.remove(dialog)
            self.app.refresh()

    @property
    def dialog(self) -> Dialog | None:
        return next((each for each in self.dialogs if not each.closed.is_set()), None)

    def draw(self, width: int, height: int) -> list[Line]:
        status = self.status(width)
        self.height = height = height - len(status)
        foot = self.dialog.draw(width, max(8, height - 4)) if self.dialog else self.foot(width, height)
        self.foot_top = room = max(0, height - len(foot))
        body = self.body(width, room)[:room] if room else []
        return [*body, *([] for _ in range(room - len(body))), *foot, *status]
