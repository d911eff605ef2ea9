"""The menu under the editor, which completes commands, their arguments, and paths."""

import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from atomic.ui.terminal.lines import Line, cells, clamp, fit
from atomic.ui.widgets.editor import Editor
from atomic.ui.widgets.file_search import FileSearch, best_matches

Completer = Callable[[Sequence[str]], Mapping[str, str]]
"""Returns what may follow these words of a command, with descriptions. With no words, it returns the commands."""

_MOST_SHOWN = 7
_MOST_FILES = 5000


class Completion:
    """Offers what may replace the word before an editor's cursor."""

    def __init__(
        self, editor: Editor, complete_command: Completer, cwd: Callable[[], Path], spawn: Callable[..., None]
    ) -> None:
        """`spawn` starts a task, after which the screen is drawn again."""
        self._editor = editor
        self._spawn = spawn
        self._files = FileSearch()
        self._sought: str | None = None
        """What follows the `@` that the menu is for, if the project's files are to be searched for it."""
        self._is_searching = False
        self._complete_command = complete_command
        self._cwd = cwd
        self.rows: list[tuple[str, str]] = []
        """Each completion with its description. The menu is open while there are any."""
        self._word = ""
        self._chosen = 0
        self._user_has_chosen = False

    def close(self) -> None:
        """Close the menu."""
        self._sought = None
        self.rows = []

    def update(self, *, any_path: bool = False) -> None:
        """Find the completions for the editor's text. A path needs an `@` before it, unless `any_path` is set."""
        before = self._editor.text[max(0, self._editor.cursor - 1000) : self._editor.cursor]
        *words, word = re.split(r"\s+", before)
        self._sought = None
        if word.startswith("@"):
            self._complete_mention(word[1:])
        elif self._editor.text.startswith("/") and "\n" not in before:
            self.rows = self._command_rows(words, word)
        else:
            self.rows = []
        if any_path and not self.rows:
            self.rows = [(path, "") for path in _paths(self._cwd(), word)]
        self._word = word
        self._chosen = 0
        self._user_has_chosen = False

    def _complete_mention(self, typed: str) -> None:
        """Offer the paths that start with the text now, and in a moment the project's files that match it."""
        paths = _paths(self._cwd(), typed)
        if typed and not typed.startswith(("/", "~", "./", "../")) and not (paths and typed.endswith("/")):
            self._sought = typed
            if self._word.startswith("@"):  # The last key's matches stand in, so that the menu does not flicker.
                paths += best_matches([text[1:].strip('"') for text, _ in self.rows], typed)
            if not self._is_searching:
                self._is_searching = True
                self._spawn(self._search)
        self.rows = _mention_rows(paths)

    async def _search(self) -> None:
        """Fill the menu with the matches for the latest text. Keys that come during a search share the next."""
        searched = None
        found: list[str] = []
        try:
            while self._sought not in (None, searched):
                searched = str(self._sought)
                found = await self._files.find(self._cwd(), searched)
        finally:
            self._is_searching = False
        if self._sought is not None and not self._user_has_chosen:
            self.rows = _mention_rows([*_paths(self._cwd(), self._sought), *found])

    def _command_rows(self, words: Sequence[str], word: str) -> list[tuple[str, str]]:
        """Return the completions that contain the word. An exact match is first, and then those that start with it."""
        typed = word.casefold()
        rows = [row for row in self._complete_command(words).items() if typed.lstrip("/") in row[0].casefold()]
        return sorted(rows, key=lambda row: (row[0] != word, not row[0].startswith(typed)))

    def _accept(self) -> None:
        text = self.rows[self._chosen][0]
        if not text.endswith("/"):
            text += " "
        self._editor.replace(self._editor.cursor - len(self._word), self._editor.cursor, text)
        self.update()

    def tab(self) -> None:
        """Accept the chosen completion. If the menu is closed, open it, or accept the only completion there is."""
        was_open = bool(self.rows)
        if not was_open:
            self.update(any_path=True)
        if was_open or len(self.rows) == 1:
            self._accept()

    def key(self, key: str) -> bool:
        """Handle a key, and return whether the menu has used it up."""
        if not self._editor.text.endswith(self._word, 0, self._editor.cursor):  # A paste has changed the word.
            self.close()
        if not self.rows:
            return False
        if key == "escape":
            self.close()
            return True
        if key in ("up", "down"):
            self._chosen = (self._chosen + (1 if key == "down" else -1)) % len(self.rows)
            self._user_has_chosen = True
            return True
        if key == "enter" and self._word.startswith("/") and self._editor.text == self._word:
            self._accept()
            return False  # Enter completes a command's name, and goes on to run it.
        is_command = self._editor.text.startswith(("/", "!"))
        is_unfinished_mention = not is_command and self._word.startswith("@") and self._word not in dict(self.rows)
        if key == "enter" and (self._user_has_chosen or is_unfinished_mention):
            self._accept()
            return True
        return False

    def draw(self, width: int, height: int) -> list[Line]:
        """Return the rows of the open menu."""
        shown = clamp(height, 1, _MOST_SHOWN)
        first = clamp(self._chosen - shown // 2, 0, len(self.rows) - shown)
        column = min(max(cells(name) for name, _ in self.rows[:200]), width - 2)
        lines = []
        for index, (name, description) in enumerate(self.rows[first : first + shown], first):
            if index == self._chosen:
                line = [("accent bold", "❯ "), *fit([("accent bold", name)], column)]
            else:
                line = [("accent bold", "  "), *fit([("", name)], column)]
            if description:
                line.append(("muted", f"  {description}"))
            lines.append(line)
        return lines


def _mention_rows(paths: Sequence[str]) -> list[tuple[str, str]]:
    """Return a row for each path, once. Quotes show where a path with a space in it ends."""
    return [(f'@"{path}"' if " " in path else f"@{path}", "") for path in dict.fromkeys(paths)]


def _paths(cwd: Path, typed: str) -> list[str]:
    """Return the paths that complete the last part of this one. Hidden files need their dot to be typed."""
    parent, slash, start = typed.rpartition("/")
    folder = parent + slash
    try:
        with os.scandir(cwd / os.path.expanduser(folder)) as entries:
            matching = (entry for entry in entries if entry.name.casefold().startswith(start.casefold()))
            names = [
                f"{each.name}/" if each.is_dir() else each.name for each in itertools.islice(matching, _MOST_FILES)
            ]
    except (OSError, ValueError):
        return []
    return [folder + name for name in sorted(names) if start or not name.startswith(".")]
