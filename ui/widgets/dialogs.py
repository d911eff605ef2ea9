"""What takes the keyboard to ask one thing: a choice from a list, or a text."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import trio

from atomic.ui.terminal.keys import Keys
from atomic.ui.terminal.lines import Line, box, cells, clamp, fit, hang, hints, paragraph, rule, shorten, window
from atomic.ui.widgets.editor import Editor

_CAPTION_ROWS = 4


class Dialog:
    """A box with a text that scrolls, controls below it, and a row of hints. Escape answers `None`."""

    def __init__(self, keys: Keys, title: str, message: str = "") -> None:
        self.keys, self.title, self.message = keys, title, message
        self.style = "accent"
        self.heading: list[str] = []
        self.details: Callable[[int], list[Line]] = lambda _width: []
        self.problem = ""
        self.editor: Editor | None = None
        """The field that typing goes to."""
        self.value: Any = None
        self.closed = trio.Event()
        self._top = self._page = 0

    def finish(self, value: object) -> None:
        if not self.closed.is_set():
            self.value = value
            self.closed.set()

    def controls(self, width: int, height: int) -> list[Line]:
        return []

    def hints(self) -> list[tuple[str, str]]:
        return []

    def press(self, key: str) -> None:
        """A key that is not common to all dialogs."""

    def key(self, key: str) -> None:
        self.problem = ""
        if key in ("escape", "ctrl+c"):
            self.finish(None)
        elif key in ("pageup", "pagedown") and self._page:
            self._top += self._page * (1 if key == "pagedown" else -1)
        else:
            self.press(key)

    def paste(self, text: str) -> None:
        if self.editor:
            self.editor.insert(text)

    def wheel(self, down: int) -> None:
        if self._page:
            self._top += 3 * down
        else:
            self.press("down" if down > 0 else "up")

    def click(self, rows_from_end: int) -> None:
        """A click, so many rows above the last of the controls."""

    def draw(self, width: int, height: int) -> list[Line]:
        inner = width - 4
        text = [row for each in self.heading for row in paragraph(each, inner - 1, "muted")]
        headed = len(text)
        text += paragraph(self.message, inner - 1, "bold") if self.message else []
        asked = len(text)
        text += [[], *details] if (details := self.details(inner - 1)) else []
        problem = paragraph(self.problem, inner, "error")[:4] if self.problem else []
        room = height - 3 - len(problem)
        controls = self.controls(inner, max(1, room - min(len(text) + bool(text), room // 2)))
        room = max(1, room - len(controls) - 1)
        if not self._page and not self._top:  # On a low screen, the question matters more than its heading.
            self._top = clamp(asked - room, 0, headed)
        self._top, self._page = clamp(self._top, 0, len(text) - room), room * (len(text) > room)
        rows = [*window(text, self._top, inner, room), []] if text else []
        keys = [*self.hints(), ("esc", "close"), ("pgup/pgdn" if self._page else "", "scroll")]
        framed = box([(f"{self.style} bold", self.title)], [*rows, *problem, *controls], width, self.style)
        return [*framed, [("", " "), *hints(keys, width - 1)]]


@attrs.frozen
class Row:
    value: Any
    label: str
    detail: str = ""
    style: str = ""
    below: str = ""
    """A second row, such as a run's whole id."""
    search: str = ""
    """More that a search matches."""


class Picker(Dialog):
    def __init__(
        self, keys: Keys, title: str, rows: Sequence[Row], message: str = "", *, search: bool = False, shown: int = 10
    ) -> None:
        super().__init__(keys, title, message)
        self.editor = Editor(keys) if search else None
        self.rows, self._shown = rows, shown
        self.chosen: int | None = 0
        """With `None`, Enter does nothing until the user has picked a row."""
        self.actions: dict[str, tuple[str, Callable[[Any], object]]] = {}
        """More keys, each with its hint and what it does with the chosen value."""
        self.empty = "Nothing matches."
        self.captioned = False
        """Whether the chosen row's detail is repeated below the list, where the list has to cut details short."""
        self._first = 0
        self._drawn: list[int | None] = []
        self._found: tuple[Sequence[Row], str, list[Row]] = (), "", []

    @property
    def matching(self) -> list[Row]:
        query = self.editor.text.casefold() if self.editor else ""
        if self._found[0] is not self.rows or self._found[1] != query:
            words = query.split()
            texts = ((row, f"{row.label} {row.detail} {row.below} {row.search}".casefold()) for row in self.rows)
            found = [row for row, text in texts if all(word in text for word in words)]
            self._found = self.rows, query, sorted(found, key=lambda row: query not in row.label.casefold())
        return self._found[2]

    @property
    def current(self) -> Row | None:
        rows = self.matching
        return rows[min(self.chosen, len(rows) - 1)] if rows and self.chosen is not None else None

    def replace(self, rows: Sequence[Row]) -> None:
        """The choice stays on its value, so that a list which changes does not move it to another."""
        before, self.rows = self.current, rows
        values = [row.value for row in self.matching]
        self.chosen = 0 if not before else values.index(before.value) if before.value in values else None

    def hints(self) -> list[tuple[str, str]]:
        return [("↑↓", "move"), ("enter", "choose"), *((key, hint) for key, (hint, _) in self.actions.items())]

    def press(self, key: str) -> None:
        count, action = len(self.matching), self.keys.editing(key)
        step = {"cursorUp": -1, "cursorDown": 1}.get(action or "") or {"tab": 1, "shift+tab": -1}.get(key)
        if step and count:
            self.chosen = min(step, 0) % count if self.chosen is None else (self.chosen + step) % count
        elif key in ("pageup", "pagedown"):
            self.chosen = clamp((self.chosen or 0) + self._shown * (1 if key == "pagedown" else -1), 0, count - 1)
        elif key == "enter" or key in self.actions:
            if row := self.current:
                (self.actions[key][1] if key in self.actions else self.finish)(row.value)
        elif self.editor:
            self.chosen = 0 if self.editor.key(key) else self.chosen
        elif len(key) == 1 and key != " ":
            starts = (n for n, row in enumerate(self.rows) if key.casefold() in (str(n + 1), row.label[:1].casefold()))
            self.chosen = next(starts, self.chosen)

    def click(self, rows_from_end: int) -> None:
        if 0 <= rows_from_end < len(self._drawn) and (number := self._drawn[-1 - rows_from_end]) is not None:
            again, self.chosen = number == self.chosen, number
            if again:
                self.press("enter")

    def _entry(self, row: Row, chosen: bool, column: int, width: int) -> list[Line]:
        style = f"{row.style or 'accent'} bold" if chosen else row.style
        if row.detail:
            lines = [shorten([*fit([(style, row.label)], column), ("muted", f"  {row.detail}")], width)]
        else:
            lines = paragraph(row.label, width, style)[: 4 if chosen else 1]
            lines = lines if chosen else [shorten([(style, row.label)], width)]
        lines += hang(("", "  "), paragraph(row.below, width - 2, "muted")[:3]) if row.below else []
        return hang(("accent bold", "❯ ") if chosen else ("faint", "○ " if self.chosen is None else "  "), lines)

    def controls(self, width: int, height: int) -> list[Line]:
        rows, chosen = self.matching, min(self.chosen or 0, max(0, len(self.matching) - 1))
        lines: list[Line] = []
        if self.editor:
            count = f" {chosen + 1}/{len(rows)}" if rows else ""
            field = self.editor.draw(width - 2 - len(count), 1, "Type to search")[0]
            lines.append([("muted", "/ "), *fit(field, width - 2 - len(count)), ("faint", count)])
        tall = max((len(self._entry(row, False, 1, width - 2)) for row in rows[chosen : chosen + 1]), default=1)
        spare = height - len(lines) - (len(rows) > 1 and not self.editor)
        caption = _CAPTION_ROWS if self.captioned and spare > 2 * _CAPTION_ROWS else 0
        shown = clamp((spare - caption) // tall, 1, self._shown)
        self._first = clamp(clamp(self._first, chosen - shown + 1, chosen), 0, len(rows) - shown)
        visible = rows[self._first : self._first + shown]
        column = min(max((cells(row.label) for row in visible), default=0), max(24, width * 3 // 5), width - 2)
        self._drawn = []
        for number, row in enumerate(visible, self._first):
            lines += (entry := self._entry(row, number == chosen and self.chosen is not None, column, width - 2))
            self._drawn += [number] * len(entry)
        if not rows or (len(rows) > shown and not self.editor):
            lines.append([("muted", f"  {chosen + 1} of {len(rows)}" if rows else f"  {self.empty}")])
            self._drawn.append(None)
        if caption and any(column + cells(row.detail) + 4 > width for row in visible):
            about = paragraph(rows[chosen].detail, width, "muted")
            lines += [rule([], width), *about, [], [], []][:caption]
            self._drawn += [None] * caption
        return lines


def confirm(keys: Keys, title: str, message: str, yes: str = "Yes", no: str = "No") -> Picker:
    """Nothing is chosen at first, so that a stray Enter approves nothing."""
    picker = Picker(keys, title, [Row(True, yes), Row(False, no)], message)
    picker.chosen = None
    return picker


class TextDialog(Dialog):
    def __init__(
        self, keys: Keys, title: str, message: str, text: str = "", *, rows: int = 4, secret: bool = False
    ) -> None:
        super().__init__(keys, title, message)
        self.editor = self._field = Editor(keys, text, secret=secret)
        self._rows = rows

    def hints(self) -> list[tuple[str, str]]:
        label = self.keys.label
        more = [(label("tui.input.newLine"), "new line"), (label("app.editor.external"), "editor")]
        return [(label("tui.input.submit"), "submit"), *(more if self._rows > 4 else [])]

    def press(self, key: str) -> None:
        if self.keys.matches(key, "tui.input.submit"):
            self.finish(self._field.text)
        else:
            self._field.key(key)

    def controls(self, width: int, height: int) -> list[Line]:
        return hang(("accent bold", "❯ "), self._field.draw(width - 2, min(height, self._rows)))
