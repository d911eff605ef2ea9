"""Draws patches: numbered and coloured, and for a whole change with a list of its files."""

import bisect
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from atomic.control.file_views import ChangedFile
from atomic.ui.terminal.lines import (
    Line,
    abridged,
    beside,
    clamp,
    fit,
    hang,
    joined,
    length,
    paragraph,
    rule,
    spread,
    styled,
)
from atomic.ui.widgets.markdown import folded
from atomic.values.plurals import counted

FILE_START = re.compile(r"^(?=diff --git )", re.MULTILINE)
_HUNK_HEADER = re.compile(r"@@ -(\d{1,9})\S* \+(\d{1,9})\S* @@ ?(.*)")
_FILE_HEADER = re.compile(r'diff --git .* "?b/(.*?)"?')
_UNINFORMATIVE = ("index ", "--- ", "+++ ", "similarity index ", "new file mode 100644", "deleted file mode ")
_SIGN_STYLES = {"+": ("success", "on:added"), "-": ("error", "on:removed"), " ": ("", "")}
_STATUS_MARKS = {"added": "success", "deleted": "error", "renamed": "accent", "modified": "warning"}
_LONGEST_ENTRY = 200
"""A longer line becomes several entries, because a pane scrolls by entries and must be able to show all of one."""
_COLUMNS_FOR_SIDEBAR = 100
_MOST_FILES_ABOVE = 4


class _Entry(NamedTuple):
    """A line of a patch. `kind` is the sign of a line of the file, or `file`, `hunk` or `note`."""

    kind: str
    text: str
    number: int | None = None


def _parts_of(line: str) -> list[str]:
    return [line[start : start + _LONGEST_ENTRY] for start in range(0, len(line) or 1, _LONGEST_ENTRY)]


def _entries(patch: str) -> Iterator[_Entry]:
    in_hunk = False
    old_number = new_number = 0
    for line in patch.removesuffix("\n").split("\n"):
        sign = line[:1] or " "
        if in_hunk and sign in _SIGN_STYLES:
            number: int | None = old_number if sign == "-" else new_number
            old_number += sign != "+"
            new_number += sign != "-"
            for part in _parts_of(line[1:].removesuffix("\r")):
                yield _Entry(sign, part, number)
                number = None
        elif header := _HUNK_HEADER.match(line):
            if in_hunk or header[3]:
                yield _Entry("hunk", header[3])
            in_hunk = True
            old_number = int(header[1])
            new_number = int(header[2])
        elif header := _FILE_HEADER.fullmatch(line):
            in_hunk = False
            yield _Entry("file", header[1])
        elif not line.startswith(_UNINFORMATIVE):
            yield _Entry("note", line)


def _draw_entry(entry: _Entry, width: int) -> list[Line]:
    match entry.kind:
        case "file":
            return [rule([("bold", abridged(entry.text, width - 6))], width)]
        case "hunk":
            return [fit([("faint", "   ⋮  "), ("muted", entry.text)], width)]
        case "note":
            return folded([("muted", entry.text)], width)
    style, background = _SIGN_STYLES[entry.kind]
    margin = "     " if entry.number is None else f"{entry.number:>4} "
    room = width - len(margin) - 1
    parts = folded([(style, entry.text)], room, continues=entry.number is None)
    sign = " " if entry.number is None else entry.kind
    rows = [styled(row, background) for row in hang((style, sign), (fit(part, room) for part in parts))]
    return hang(("faint", margin), rows)


def patch_rows(patch: str, width: int) -> list[Line]:
    """Draw a unified diff, with the number of each line."""
    return [row for entry in _entries(patch) for row in _draw_entry(entry, width)]


def totals(files: Sequence[ChangedFile]) -> Line:
    """Return how many files and lines have changed."""
    count = counted(len(files), "file")
    added = sum(file.added for file in files)
    removed = sum(file.removed for file in files)
    return joined([("", count), ("success", f"+{added:,}"), ("error", f"-{removed:,}")], ("", " "))


class DiffPane:
    """A list of files, and their patches one after another. A frame draws only the lines that it shows."""

    def __init__(
        self, files: Sequence[ChangedFile], patches: Sequence[str], notes: Sequence[str] = (), preface: str = ""
    ) -> None:
        """`patches` has each file's part of the patch, `notes` say what they leave out, and `preface` scrolls first."""
        self._files = files
        self._notes = notes
        self._entries = [_Entry("note", part) for line in preface.splitlines() for part in _parts_of(line)]
        self._starts: list[int] = []
        """The index of each file's first entry."""
        for file, patch in zip(files, patches, strict=True):
            self._starts.append(len(self._entries))
            self._entries.append(_Entry("file", _title_of(file)))
            if file.shared:
                self._entries.append(_Entry("note", "Some of this may be someone else's work."))
            self._entries += (entry for entry in _entries(patch) if entry.kind != "file")
        self._top = 0
        self._shown = 1
        """How many entries the last frame showed whole."""

    @property
    def _current_file(self) -> int:
        return max(0, bisect.bisect_right(self._starts, self._top) - 1)

    def hints(self) -> list[tuple[str, str]]:
        """Return the pane's keys, each with what it does."""
        keys = [("↑↓", "scroll")]
        if len(self._files) > 1:
            keys.append(("tab", "next file"))
        return keys

    def key(self, key: str) -> bool:
        """Handle a key, and return whether it is one of the pane's."""
        moves = {"up": -1, "down": 1, "pageup": -self._shown, "pagedown": self._shown}
        if key in moves:
            self.scroll(moves[key])
        elif key in ("tab", "shift+tab") and self._files:
            offset = 1 if key == "tab" else -1
            self._top = self._starts[(self._current_file + offset) % len(self._files)]
        else:
            return False
        return True

    def scroll(self, lines: int) -> None:
        """Move down by so many lines of the patch, or up if the number is negative."""
        end_is_in_view = self._top + self._shown >= len(self._entries)
        if lines < 0 or not end_is_in_view:
            self._top = clamp(self._top + lines, 0, len(self._entries) - 1)

    def draw(self, width: int, height: int) -> list[Line]:
        """Return at most `height` rows. The files are beside the patch if there is room, and otherwise above it."""
        rows = [row for note in self._notes for row in paragraph(note, width, "warning")][: height // 3]
        height -= len(rows)
        if not self._files:
            return [*rows, [("muted", "No file has changed.")], *self._draw_patch(width, height - 1)]
        if width >= _COLUMNS_FOR_SIDEBAR:
            sidebar = clamp(max(len(file.path) for file in self._files) + 14, 24, width // 3)
            patch = self._draw_patch(width - sidebar - 3, height)
            return rows + beside(self._draw_files(sidebar, height), sidebar, patch, height)
        listing = self._draw_files(width, min(1 + _MOST_FILES_ABOVE, max(1, height // 3)))
        return [*rows, *listing, *self._draw_patch(width, height - len(listing))]

    def _draw_files(self, width: int, height: int) -> list[Line]:
        current = self._current_file
        rows = [spread(totals(self._files), [("muted", f"{current + 1} of {len(self._files):,}")], width)]
        room = height - 1
        first = clamp(current - room // 2, 0, len(self._files) - room)
        for index, file in enumerate(self._files[first : first + room], first):
            counts = [("success", f"+{file.added}"), ("error", f" -{file.removed}")]
            left = [
                ("accent bold", "❯ " if index == current else "  "),
                (_STATUS_MARKS[file.status], f"{file.status[0].upper()} "),
                ("bold" if index == current else "", abridged(file.path, width - length(counts) - 5)),
            ]
            rows.append(spread(left, counts, width))
        return rows

    def _draw_patch(self, width: int, height: int) -> list[Line]:
        rows: list[Line] = []
        index = self._top
        while index < len(self._entries):
            drawn = _draw_entry(self._entries[index], width)
            is_last = index == len(self._entries) - 1
            if rows and len(rows) + len(drawn) > (height if is_last else height - 1):
                break
            rows += drawn
            index += 1
        self._shown = max(1, index - self._top)
        rows += [[] for _ in range(height - len(rows))]
        if index < len(self._entries) and height > 1:
            rows[height - 1] = [("faint", f"   ↓ {len(self._entries) - index:,} more lines")]
        return rows[:height]


def _title_of(file: ChangedFile) -> str:
    worktree = getattr(file, "worktree", None)  # Only a review's files have one.
    return f"{file.path} (in {worktree})" if worktree else file.path
