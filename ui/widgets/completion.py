"""The menu under the editor: commands, their arguments, and paths."""

import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from atomic.ui.terminal.lines import Line, cells, clamp, fit
from atomic.ui.widgets.editor import Editor

Offer = Callable[[Sequence[str]], Mapping[str, str]]
"""What may follow these words of a command, with descriptions. With no words, the commands."""

_SHOWN, _MOST_FILES = 7, 5000


def paths(cwd: Path, typed: str) -> dict[str, str]:
    folder, slash, start = typed.rpartition("/")
    try:
        with os.scandir(cwd / os.path.expanduser(folder + slash)) as entries:
            wanted = (each for each in entries if each.name.casefold().startswith(start.casefold()))
            names = [each.name + "/" * each.is_dir() for each in itertools.islice(wanted, _MOST_FILES)]
    except (OSError, ValueError):
        return {}
    return {folder + slash + name: "" for name in sorted(names) if start or not name.startswith(".")}


class Completion:
    def __init__(self, editor: Editor, offer: Offer, cwd: Callable[[], Path]) -> None:
        self._editor, self._offer, self._cwd = editor, offer, cwd
        self.rows: list[tuple[str, str]] = []
        self._word, self._chosen, self._moved = "", 0, False

    def close(self) -> None:
        self.rows = []

    def update(self, any_path: bool = False) -> None:
        before = self._editor.text[max(0, self._editor.at - 1000) : self._editor.at]
        *words, word = re.split(r"\s+", before)
        found: Mapping[str, str] = {}
        if word.startswith("@"):
            found = {f"@{path}": "" for path in paths(self._cwd(), word[1:])}
        elif self._editor.text.startswith("/") and "\n" not in before:
            typed = word.casefold()
            offered = {
                name: about for name, about in self._offer(words).items() if typed.lstrip("/") in name.casefold()
            }
            found = dict(sorted(offered.items(), key=lambda each: (each[0] != word, not each[0].startswith(typed))))
        if any_path and not found:
            found = paths(self._cwd(), word)
        self.rows, self._word, self._chosen, self._moved = list(found.items()), word, 0, False

    def _accept(self) -> None:
        text, at = self.rows[self._chosen][0], self._editor.at
        self._editor.replace(at - len(self._word), at, text + " " * (not text.endswith("/")))
        self.update()

    def tab(self) -> None:
        was_open = bool(self.rows)
        if not was_open:
            self.update(any_path=True)
        if was_open or len(self.rows) == 1:
            self._accept()

    def key(self, key: str) -> bool:
        """Whether the menu has used the key up. Enter completes a command's name and goes on to run it."""
        if not self.rows or key not in ("up", "down", "escape", "enter"):
            return False
        if key == "escape":
            self.close()
        elif key != "enter":
            self._chosen, self._moved = (self._chosen + (1 if key == "down" else -1)) % len(self.rows), True
        elif self._word.startswith("/") and self._editor.text == self._word:
            self._accept()
            return False
        elif self._moved:
            self._accept()
        else:
            return False
        return True

    def draw(self, width: int, height: int) -> list[Line]:
        shown = clamp(height, 1, _SHOWN)
        first = clamp(self._chosen - shown // 2, 0, len(self.rows) - shown)
        rows = self.rows[first : first + shown]
        column = min(max(cells(name) for name, _ in self.rows[:200]), width - 2)
        return [
            [
                ("accent bold", "❯ " if number == self._chosen else "  "),
                *fit([("accent bold" if number == self._chosen else "", name)], column),
                ("muted", about and f"  {about}"),
            ]
            for number, (name, about) in enumerate(rows, first)
        ]
