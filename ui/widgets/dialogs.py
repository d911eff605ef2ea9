"""Dialogs, which take the keyboard to ask one thing: a choice from a list, or a text."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import trio

from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.terminal.lines import Line, box, cells, clamp, fit, hang, hints, paragraph, rule, shorten, window
from atomic.ui.widgets.editor import Editor

_CAPTION_ROWS = 4
_SHORT_FIELD_ROWS = 4


class Dialog:
    """A box with a text that scrolls, controls below it, and a row of hints. Escape answers `None`."""

    fills_screen = False
    """Whether it takes the rows that are otherwise left to the view behind it."""

    def __init__(self, keys: KeyBindings, title: str, message: str = "") -> None:
        self.keys = keys
        self.title = title
        self.message = message
        self.style = "accent"
        self.heading: list[str] = []
        """Faint lines above the message."""
        self.details: Callable[[int], list[Line]] = lambda _width: []
        """Draws the rows below the message, for a width. While they scroll, the message stays."""
        self.other_details: Callable[[int], list[Line]] | None = None
        """Draws the same in another form. The key that expands cards swaps the two."""
        self.problem = ""
        """What was wrong with the last answer. The next key clears it."""
        self.editor: Editor | None = None
        """The field that typing goes to."""
        self.value: Any = None
        self.closed = trio.Event()
        self._top = 0
        self._page_rows = 0
        """How many rows of the text are in view, or 0 if all of it fits."""

    def finish(self, value: object) -> None:
        """Close the dialog with this answer, unless it is closed already."""
        if not self.closed.is_set():
            self.value = value
            self.closed.set()

    def controls(self, width: int, height: int) -> list[Line]:
        """Return the rows with which the user answers."""
        return []

    def hints(self) -> list[tuple[str, str]]:
        """Return the dialog's own keys, each with what it does."""
        return []

    def press(self, key: str) -> None:
        """Handle a key that is not common to all dialogs."""

    def key(self, key: str) -> None:
        """Handle any key."""
        self.problem = ""
        if key in ("escape", "ctrl+c"):
            self.finish(None)
        elif key == "pageup" and self._page_rows:
            self._top -= self._page_rows
        elif key == "pagedown" and self._page_rows:
            self._top += self._page_rows
        elif self.other_details and self.keys.matches(key, "app.tools.expand"):
            self.details, self.other_details = self.other_details, self.details
        else:
            self.press(key)

    def paste(self, text: str) -> None:
        """Put pasted text into the field, if there is one."""
        if self.editor:
            self.editor.insert(text)

    def wheel(self, down: int) -> None:
        """Scroll the text, or if all of it fits, move through the controls."""
        if self._page_rows:
            self._top += 3 * down
        else:
            self.press("down" if down > 0 else "up")

    def click(self, rows_from_end: int) -> None:
        """Handle a click that is so many rows above the last row of the controls."""

    def draw(self, width: int, height: int) -> list[Line]:
        """Return the dialog's rows. A long text gets half of the room, or more if the controls leave it."""
        inner = width - 4
        heading = [row for line in self.heading for row in paragraph(line, inner - 1, "muted")]
        message = paragraph(self.message, inner - 1, "bold") if self.message else []
        text = heading + message
        details = self.details(inner - 1)
        if details:
            text += [[], *details]
        problem = paragraph(self.problem, inner, "error")[:4] if self.problem else []

        room = height - 3 - len(problem)
        kept_for_text = min(len(text) + 1, room // 2) if text else 0
        controls = self.controls(inner, max(1, room - kept_for_text))
        text_room = max(1, room - len(controls) - 1)
        pinned: list[Line] = []
        if details and len(text) > text_room:  # The question stays in view, and its heading gives way.
            pinned = message[: text_room // 2]
            text = [*message[len(pinned) :], *details]
            text_room -= len(pinned)
        elif not self._page_rows and not self._top:  # On a low screen, the question matters more than its heading.
            self._top = clamp(len(heading) + len(message) - text_room, 0, len(heading))
        self._top = clamp(self._top, 0, len(text) - text_room)
        self._page_rows = text_room if len(text) > text_room else 0

        rows = [*pinned, *window(text, self._top, inner, text_room), []] if text else []
        keys = [*self.hints(), ("esc", "close")]
        if self._page_rows:
            keys.append(("pgup/pgdn", "scroll"))
        if self.other_details:
            keys.append((self.keys.label("app.tools.expand"), "source"))
        framed = box([(f"{self.style} bold", self.title)], [*rows, *problem, *controls], width, self.style)
        return [*framed, [("", " "), *hints(keys, width - 1)]]


@attrs.frozen
class Row:
    """One choice of a `Picker`, which answers with its `value`."""

    value: Any
    label: str
    detail: str = ""
    """What is shown beside the label."""
    style: str = ""
    below: str = ""
    """A second row, such as a run's whole id."""
    search: str = ""
    """More text that a search matches."""


@attrs.frozen
class Deletion:
    """The answer of a deletable `Picker` whose user wants a row deleted."""

    row: Row


class Picker(Dialog):
    """A list to choose from, of which `shown` rows are in view. With `search`, typing narrows it."""

    def __init__(
        self,
        keys: KeyBindings,
        title: str,
        rows: Sequence[Row],
        message: str = "",
        *,
        search: bool = False,
        shown: int = 10,
    ) -> None:
        super().__init__(keys, title, message)
        self.editor = Editor(keys) if search else None
        self.rows = rows
        self.chosen: int | None = 0
        """An index among the matching rows. With `None`, Enter does nothing until the user has picked a row."""
        self.deletable = False
        """Whether ctrl+d answers with a `Deletion`."""
        self.empty = "Nothing matches."
        self.captioned = False
        """Whether the chosen row's detail is repeated below the list, where the list has to cut details short."""
        self._most_shown = shown
        self._first_shown = 0
        self._index_of_line: list[int | None] = []
        """For each line of the list in the last frame, the index of the row that it showed."""
        self._matches: list[Row] = []
        self._matched_rows: Sequence[Row] = ()
        self._matched_query = ""

    @property
    def matching(self) -> list[Row]:
        """The rows that have every word of the search. Those with all of it in their label come first."""
        query = self.editor.text.casefold() if self.editor else ""
        if self._matched_rows is not self.rows or self._matched_query != query:
            words = query.split()
            self._matches = [row for row in self.rows if _has_words(row, words)]
            self._matches.sort(key=lambda row: query not in row.label.casefold())
            self._matched_rows = self.rows
            self._matched_query = query
        return self._matches

    @property
    def current(self) -> Row | None:
        """The row that Enter would choose."""
        rows = self.matching
        if not rows or self.chosen is None:
            return None
        return rows[min(self.chosen, len(rows) - 1)]

    def replace(self, rows: Sequence[Row]) -> None:
        """Show other rows. The choice stays on its value, or is cleared, so that it never slips to another."""
        before = self.current
        self.rows = rows
        values = [row.value for row in self.matching]
        if before is not None:
            self.chosen = values.index(before.value) if before.value in values else None

    def hints(self) -> list[tuple[str, str]]:
        keys = [("↑↓", "move"), ("enter", "choose")]
        if self.deletable:
            keys.append(("ctrl+d", "delete"))
        return keys

    def press(self, key: str) -> None:
        count = len(self.matching)
        action = self.keys.editing(key)
        if count and (action == "cursorDown" or key == "tab"):
            self.chosen = 0 if self.chosen is None else (self.chosen + 1) % count
        elif count and (action == "cursorUp" or key == "shift+tab"):
            self.chosen = ((self.chosen or 0) - 1) % count
        elif key in ("pageup", "pagedown") and (self.chosen is not None or count > self._most_shown):
            offset = self._most_shown if key == "pagedown" else -self._most_shown
            self.chosen = clamp((self.chosen or 0) + offset, 0, count - 1)
        elif key == "enter":
            if self.current:
                self.finish(self.current.value)
        elif key == "ctrl+d" and self.deletable:
            if self.current:
                self.finish(Deletion(self.current))
        elif self.editor:
            if self.editor.key(key):
                self.chosen = 0
        elif len(key) == 1 and key != " ":
            self._jump_to(key.casefold())

    def _jump_to(self, character: str) -> None:
        """Choose the first row that has this number, or whose label starts with this letter."""
        for index, row in enumerate(self.rows):
            if character in (str(index + 1), row.label[:1].casefold()):
                self.chosen = index
                return

    def click(self, rows_from_end: int) -> None:
        """Choose the row that was clicked. A click on the chosen row answers with it."""
        if not 0 <= rows_from_end < len(self._index_of_line):
            return
        index = self._index_of_line[-1 - rows_from_end]
        if index is None:
            return
        if index == self.chosen:
            self.press("enter")
        else:
            self.chosen = index

    def controls(self, width: int, height: int) -> list[Line]:
        rows = self.matching
        chosen = clamp(self.chosen or 0, 0, len(rows) - 1)
        lines: list[Line] = []
        room = height
        if self.editor:
            lines.append(_search_line(self.editor, f" {chosen + 1}/{len(rows)}" if rows else "", width))
        if self.editor or len(rows) > 1:  # The search, or else the count, takes a line.
            room -= 1
        caption_rows = _CAPTION_ROWS if self.captioned and room > 2 * _CAPTION_ROWS else 0
        lines_each = len(self._draw_row(rows[chosen], 1, width - 2, chosen=False)) if rows else 1
        shown = clamp((room - caption_rows) // lines_each, 1, self._most_shown)
        self._first_shown = clamp(self._first_shown, chosen - shown + 1, chosen)
        self._first_shown = clamp(self._first_shown, 0, len(rows) - shown)
        visible = rows[self._first_shown : self._first_shown + shown]
        widest_label = max((cells(row.label) for row in visible), default=0)
        column = min(widest_label, max(24, width * 3 // 5), width - 2)

        self._index_of_line = []
        for index, row in enumerate(visible, self._first_shown):
            drawn = self._draw_row(row, column, width - 2, chosen=index == chosen and self.chosen is not None)
            lines += drawn
            self._index_of_line += [index] * len(drawn)

        after: list[Line] = []
        if not rows:
            after.append([("muted", f"  {self.empty}")])
        elif len(rows) > shown and not self.editor:
            after.append([("muted", f"  {chosen + 1} of {len(rows)}")])
        if caption_rows and any(column + cells(row.detail) + 4 > width for row in visible):
            caption = [rule([], width), *paragraph(rows[chosen].detail, width, "muted"), [], [], []]
            after += caption[:caption_rows]
        self._index_of_line += [None] * len(after)
        return lines + after

    def _draw_row(self, row: Row, label_width: int, width: int, *, chosen: bool) -> list[Line]:
        style = f"{row.style or 'accent'} bold" if chosen else row.style
        if row.detail:
            lines = [shorten([*fit([(style, row.label)], label_width), ("muted", f"  {row.detail}")], width)]
        elif chosen:
            lines = paragraph(row.label, width, style)[:4]
        else:
            lines = [shorten([(style, row.label)], width)]
        if row.below:
            lines += hang(("", "  "), paragraph(row.below, width - 2, "muted")[:3])
        if chosen:
            return hang(("accent bold", "❯ "), lines)
        return hang(("faint", "○ " if self.chosen is None else "  "), lines)


def _has_words(row: Row, words: list[str]) -> bool:
    text = f"{row.label} {row.detail} {row.below} {row.search}".casefold()
    return all(word in text for word in words)


def _search_line(editor: Editor, count: str, width: int) -> Line:
    room = width - 2 - len(count)
    return [("muted", "/ "), *fit(editor.draw(room, 1, "Type to search")[0], room), ("faint", count)]


def confirm(keys: KeyBindings, title: str, message: str, *, yes: str = "Yes", no: str = "No") -> Picker:
    """Return a dialog that answers true or false. Nothing is chosen at first, so a stray Enter approves nothing."""
    picker = Picker(keys, title, [Row(True, yes), Row(False, no)], message)
    picker.chosen = None
    return picker


class TextDialog(Dialog):
    """A field for a text, which starts as `text` and shows at most `rows` rows. A secret is shown as dots."""

    def __init__(
        self,
        keys: KeyBindings,
        title: str,
        message: str,
        text: str = "",
        *,
        rows: int = _SHORT_FIELD_ROWS,
        secret: bool = False,
    ) -> None:
        super().__init__(keys, title, message)
        self._field = Editor(keys, text, secret=secret)
        self.editor = self._field
        self._rows = rows

    def hints(self) -> list[tuple[str, str]]:
        keys = [(self.keys.label("tui.input.submit"), "submit")]
        if self._rows > _SHORT_FIELD_ROWS:
            keys.append((self.keys.label("tui.input.newLine"), "new line"))
            keys.append((self.keys.label("app.editor.external"), "editor"))
        return keys

    def press(self, key: str) -> None:
        if self.keys.matches(key, "tui.input.submit"):
            self.finish(self._field.text)
        else:
            self._field.key(key)

    def controls(self, width: int, height: int) -> list[Line]:
        return hang(("accent bold", "❯ "), self._field.draw(width - 2, min(height, self._rows)))
