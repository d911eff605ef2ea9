"""A multi-line text field, with history, a kill buffer and undo."""

import collections
import re

from urwid.str_util import move_next_char, move_prev_char

from atomic.ui.terminal.keys import Keys
from atomic.ui.terminal.lines import CURSOR, Line, cells, clean, cut


class Editor:
    def __init__(self, keys: Keys, text: str = "", history: list[str] | None = None, secret: bool = False) -> None:
        self.keys, self.text, self.at = keys, text, len(text)
        self.history = [] if history is None else history
        self._secret = secret
        self._back = 0
        """How far into the history it has gone."""
        self._draft = self._killed = ""
        self._undo: collections.deque[tuple[str, int]] = collections.deque(maxlen=100)
        self._width = 80

    def set(self, text: str) -> None:
        self.replace(0, len(self.text), text)

    def take(self) -> str:
        text = self.text
        if text.strip() and self.history[-1:] != [text]:
            self.history.append(text)
        self._back = 0
        self.set("")
        return text

    def insert(self, text: str) -> None:
        self.replace(self.at, self.at, text)

    def replace(self, start: int, end: int, text: str) -> None:
        if not (start == end and text.isalnum() and len(text) == 1 and self.text[start - 1 : start].isalnum()):
            self._undo.append((self.text, self.at))
        self.text, self.at = self.text[:start] + text + self.text[end:], start + len(text)

    def _line(self, at: int) -> tuple[int, int]:
        end = self.text.find("\n", at)
        return self.text.rfind("\n", 0, at) + 1, len(self.text) if end < 0 else end

    def _target(self, motion: str) -> int:
        text, at = self.text, self.at
        match motion:
            case "Left" | "CharBackward":
                return move_prev_char(text, 0, at) if at else 0
            case "Right" | "CharForward":
                return move_next_char(text, at, len(text)) if at < len(text) else at
            case "WordLeft" | "WordBackward":
                return at - _word(text[max(0, at - 500) : at][::-1])
            case "WordRight" | "WordForward":
                return at + _word(text[at : at + 500])
            case _:
                return self._line(at)[motion.endswith("End")]

    def key(self, key: str) -> bool:
        action = self.keys.editing(key)
        if self.keys.matches(key, "tui.input.newLine"):
            self.insert("\n")
        elif action is None:
            if len(key) != 1:
                return False
            self.insert(key)
        elif action in ("cursorUp", "cursorDown"):
            self._vertically(-1 if action == "cursorUp" else 1)
        elif action.startswith("cursor"):
            self.at = self._target(action.removeprefix("cursor"))
        elif action.startswith("delete"):
            start, end = sorted((self.at, self._target(action.removeprefix("delete"))))
            self._killed = self._killed if "Char" in action else self.text[start:end]
            self.replace(start, end, "")
        elif action == "yank":
            self.insert(self._killed)
        elif self._undo:
            self.text, self.at = self._undo.pop()
        return True

    def _vertically(self, step: int) -> None:
        rows, here = self._around(1)
        if 0 <= here + step < len(rows):
            start, end = rows[here + step]
            column = cells(self.text[rows[here][0] : self.at])
            self.at = min(start + cut(self.text[start:end], column)[0], end - (self.text[end : end + 1] not in "\n"))
        elif 0 <= self._back - step <= len(self.history):
            self._draft = self._draft if self._back else self.text
            self._back -= step
            self.set(self.history[-self._back] if self._back else self._draft)

    def _rows(self, start: int, end: int) -> list[tuple[int, int]]:
        """The rows of one line, as ranges of the text."""
        line, rows, at = clean(self.text[start:end].replace("\t", " ")), [], 0
        while (stop := max(at + 1, cut(line, self._width, at)[0])) < len(line):
            stop = line.rfind(" ", at, stop) + 1 or stop
            rows.append((start + at, start + stop))
            at = stop
        return [*rows, (start + at, end)]

    def _around(self, reach: int) -> tuple[list[tuple[int, int]], int]:
        """Only the rows near the cursor, and which of them has it, so that a long draft costs no more."""
        start, end = self._line(self.at)
        rows = self._rows(start, end)
        for _ in range(reach):
            if start:
                start, stop = self._line(start - 1)
                rows = self._rows(start, stop) + rows
            if end < len(self.text):
                begin, end = self._line(end + 1)
                rows += self._rows(begin, end)
        return rows, max(number for number, (begin, _) in enumerate(rows) if begin <= self.at)

    def draw(self, width: int, most: int = 1, placeholder: str = "", focused: bool = True) -> list[Line]:
        cursor = [CURSOR] if focused else []
        if not self.text:
            return [[*cursor, ("faint", placeholder)]]
        self._width = max(2, width - 1)
        rows, here = self._around(most)
        top = max(0, min(here - most // 2, len(rows) - most))

        def shown(start: int, end: int) -> tuple[str, str]:
            return "", "•" * (end - start) if self._secret else self.text[start:end].replace("\t", " ")

        return [
            [shown(start, self.at), *cursor, shown(self.at, end)] if number == here else [shown(start, end)]
            for number, (start, end) in enumerate(rows[top : top + most], top)
        ]


def _word(text: str) -> int:
    found = re.match(r"\s*(\w+|[^\w\s]+)?", text)
    return found.end() if found else 0
