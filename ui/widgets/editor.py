"""A multi-line text field, with history, a kill buffer and undo."""

import collections
import re
from typing import TypeAlias

from urwid.str_util import move_next_char, move_prev_char

from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.terminal.lines import CURSOR, Line, Span, cells, clean, cut

_Range: TypeAlias = tuple[int, int]
"""The start and the end of a part of the text."""

_LONGEST_WORD = 500


class Editor:
    """A text and a cursor, which keys edit. A line of the text wraps into rows on the screen."""

    def __init__(self, keys: KeyBindings, text: str = "", *, secret: bool = False) -> None:
        self.keys = keys
        self.text = text
        self.cursor = len(text)
        self.history: list[str] = []
        """What was sent before, oldest first."""
        self._secret = secret
        self._history_depth = 0
        """How many entries back in the history the text is from, or 0 for the user's own draft."""
        self._draft = ""
        self._killed = ""
        self._undo: collections.deque[tuple[str, int]] = collections.deque(maxlen=100)
        self._width = 80

    def set(self, text: str) -> None:
        """Replace the whole text."""
        self.replace(0, len(self.text), text)

    def take(self) -> str:
        """Return the text, add it to the history, and empty the field."""
        text = self.text
        if text.strip() and self.history[-1:] != [text]:
            self.history.append(text)
        self._history_depth = 0
        self.set("")
        return text

    def insert(self, text: str) -> None:
        """Insert text at the cursor."""
        self.replace(self.cursor, self.cursor, text)

    def paste(self, text: str) -> None:
        """Take in text that the user has pasted."""
        self.insert(text)

    def text_to_edit(self) -> str:
        """Return the text that an external editor starts with."""
        return self.text

    def replace(self, start: int, end: int, text: str) -> None:
        """Replace a part of the text, and put the cursor after it. A word that is typed is undone as a whole."""
        types_a_letter = start == end and len(text) == 1 and text.isalnum()
        continues_a_word = types_a_letter and self.text[start - 1 : start].isalnum()
        if not continues_a_word or not self._undo:
            self._undo.append((self.text, self.cursor))
        self.text = self.text[:start] + text + self.text[end:]
        self.cursor = start + len(text)

    def key(self, key: str) -> bool:
        """Handle a key, and return whether it means anything to an editor."""
        action = self.keys.editing(key)
        if self.keys.matches(key, "tui.input.newLine"):
            self.insert("\n")
        elif action is None:
            if len(key) != 1:
                return False
            self.insert(key)
        elif action in ("cursorUp", "cursorDown"):
            self._move_vertically(-1 if action == "cursorUp" else 1)
        elif action.startswith("cursor"):
            self.cursor = self._end_of_motion(action.removeprefix("cursor"))
        elif action.startswith("delete"):
            start, end = sorted((self.cursor, self._end_of_motion(action.removeprefix("delete"))))
            if not action.startswith("deleteChar"):
                self._killed = self.text[start:end]
            self.replace(start, end, "")
        elif action == "yank":
            self.insert(self._killed)
        elif action == "undo" and self._undo:
            self.text, self.cursor = self._undo.pop()
        return True

    def _end_of_motion(self, motion: str) -> int:
        """Return where a motion leads. It is the name of an action, without its `cursor` or `delete`."""
        text = self.text
        cursor = self.cursor
        match motion:
            case "Left" | "CharBackward":
                return move_prev_char(text, 0, cursor) if cursor else 0
            case "Right" | "CharForward":
                return move_next_char(text, cursor, len(text)) if cursor < len(text) else cursor
            case "WordLeft" | "WordBackward":
                return cursor - _first_word_length(text[max(0, cursor - _LONGEST_WORD) : cursor][::-1])
            case "WordRight" | "WordForward":
                return cursor + _first_word_length(text[cursor : cursor + _LONGEST_WORD])
            case "LineStart" | "ToLineStart":
                return self._line_at(cursor)[0]
            case _:
                return self._line_at(cursor)[1]

    def _move_vertically(self, step: int) -> None:
        """Move the cursor to the row above or below. From the first or the last row, move through the history."""
        rows, current = self._rows_near_cursor(1)
        if 0 <= current + step < len(rows):
            start, end = rows[current + step]
            column = cells(self.text[rows[current][0] : self.cursor])
            wraps = end < len(self.text) and self.text[end] != "\n"
            last = end - 1 if wraps else end  # The end of a row that wraps is the start of the next.
            self.cursor = min(start + cut(self.text[start:end], column)[0], last)
        elif 0 <= self._history_depth - step <= len(self.history):
            if self._history_depth == 0:
                self._draft = self.text
            self._history_depth -= step
            self.set(self.history[-self._history_depth] if self._history_depth else self._draft)

    def _line_at(self, position: int) -> _Range:
        start = self.text.rfind("\n", 0, position) + 1
        end = self.text.find("\n", position)
        return start, len(self.text) if end < 0 else end

    def _rows_of_line(self, start: int, end: int) -> list[_Range]:
        """Return the rows into which a line wraps. A row ends after a space, if it has one."""
        line = clean(self.text[start:end].replace("\t", " "))
        rows: list[_Range] = []
        offset = 0
        while True:
            stop = max(offset + 1, cut(line, self._width, offset)[0])
            if stop >= len(line):
                return [*rows, (start + offset, end)]
            space = line.rfind(" ", offset, stop)
            if space >= 0:
                stop = space + 1
            rows.append((start + offset, start + stop))
            offset = stop

    def _rows_near_cursor(self, reach: int) -> tuple[list[_Range], int]:
        """Return the rows of the lines within `reach` of the cursor's, and the index of the row that has the cursor.

        The other lines are not wrapped, so that a long draft costs no more than a short one.
        """
        start, end = self._line_at(self.cursor)
        rows = self._rows_of_line(start, end)
        for _ in range(reach):
            if start > 0:
                start, previous_end = self._line_at(start - 1)
                rows = self._rows_of_line(start, previous_end) + rows
            if end < len(self.text):
                next_start, end = self._line_at(end + 1)
                rows += self._rows_of_line(next_start, end)
        return rows, max(index for index, (row_start, _) in enumerate(rows) if row_start <= self.cursor)

    def draw(self, width: int, most_rows: int = 1, placeholder: str = "", *, focused: bool = True) -> list[Line]:
        """Return the rows around the cursor, or the placeholder if there is no text."""
        cursor = [CURSOR] if focused else []
        if not self.text:
            return [[*cursor, ("faint", placeholder)]]
        self._width = max(2, width - 1)
        rows, current = self._rows_near_cursor(most_rows)
        top = max(0, min(current - most_rows // 2, len(rows) - most_rows))
        lines = []
        for index, (start, end) in enumerate(rows[top : top + most_rows], top):
            if index == current:
                lines.append([self._span(start, self.cursor), *cursor, self._span(self.cursor, end)])
            else:
                lines.append([self._span(start, end)])
        return lines

    def _span(self, start: int, end: int) -> Span:
        if self._secret:
            return "", "•" * (end - start)
        return "", self.text[start:end].replace("\t", " ")


def _first_word_length(text: str) -> int:
    """Return the length of the first word or run of punctuation, with the spaces before it."""
    found = re.match(r"\s*(\w+|[^\w\s]+)?", text)
    return found.end() if found else 0
