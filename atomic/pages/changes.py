"""A diff as pages show it: file by file, with the number of each line."""

import html
import re
from collections.abc import Iterator, Sequence

import attrs
from markupsafe import Markup

from atomic.control.file_views import ChangedFile, RunDiff
from atomic.delivery.review_diff import ReviewDiff
from atomic.pages.text import shown
from atomic.workspace.patches import listed

MOST_LINES = 100_000
"""Files that come after this many lines of a diff are only listed."""
_LINES_IN_A_BLOCK = 100
"""A browser lays out only the blocks that are in view."""
_SECTION_START = re.compile(r"^(?=diff --git |Worktree )", re.MULTILINE)
_HUNK_HEADER = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@")
_MODE_CHANGE = re.compile(r"^(?:old mode|new mode|new file mode(?= 1(?:00755|20000))).*", re.MULTILINE)


@attrs.frozen
class FileChange:
    """One file of a diff."""

    file: ChangedFile
    lines: list[str]
    """Its hunks, with their headers. They are masked, and not yet escaped."""
    remarks: list[str]


@attrs.frozen
class Changes:
    """A whole diff."""

    files: Sequence[FileChange] = ()
    notes: Sequence[str] = ()

    @property
    def totals(self) -> str:
        """The lines that were added and removed, such as `+12 -3`."""
        added = sum(each.file.added for each in self.files)
        removed = sum(each.file.removed for each in self.files)
        return f"+{added:,} -{removed:,}"


def changes_of_run(diff: RunDiff) -> Changes:
    """Return the changes in a readable diff, whose patch has one section for each of its files."""
    patches = []
    worktrees = []
    worktree = None
    for section in _SECTION_START.split(diff.patch or ""):
        if section.startswith("Worktree "):
            worktree = section.removeprefix("Worktree ").strip()
        elif section:
            patches.append(section)
            worktrees.append(worktree)
    return Changes(list(_files(diff.files, patches, worktrees)), diff.notes)


def changes_of_review(diff: ReviewDiff) -> Changes:
    """Return the changes that a review asks about."""
    files = _files(diff.files, [file.patch for file in diff.files], [file.worktree for file in diff.files])
    notes = [f"The last commit differs from this in: {listed(diff.uncommitted)}"] if diff.uncommitted else []
    return Changes(list(files), notes)


def _files(files: Sequence[ChangedFile], patches: list[str], worktrees: Sequence[str | None]) -> Iterator[FileChange]:
    room = MOST_LINES
    for file, patch, worktree in zip(files, patches, worktrees, strict=True):
        header, marker, hunks = patch.partition("\n@@ ")
        lines = [line for line in shown(marker + hunks).split("\n") if line]
        remarks = _MODE_CHANGE.findall(header)
        if worktree:
            remarks.append(f"In the worktree {worktree}.")
        if file.shared:
            remarks.append("Some of this may be someone else's work.")
        if file.form != "text":
            remarks.append("It is a binary file." if file.form == "binary" else "It is too large to show.")
        if len(lines) > room:
            remarks.append(f"{len(lines) - room:,} lines are left out, because the diff is too long for a page.")
            del lines[room:]
        room -= len(lines)
        yield FileChange(file, lines, remarks)


def patch_html(lines: Sequence[str]) -> Markup:
    """Return a patch's masked lines as HTML. A template would take five times as long over them."""
    rows = []
    old_number = new_number = 0
    for line in lines:
        text = html.escape(line, quote=False)
        if header := _HUNK_HEADER.match(line):
            old_number, new_number = int(header[1]), int(header[2])
            rows.append(f"<i>{text}</i>")
        elif line.startswith("+"):
            rows.append(f'<ins data-n="{new_number}">{text}</ins>')
            new_number += 1
        elif line.startswith("-"):
            rows.append(f'<del data-n="{old_number}">{text}</del>')
            old_number += 1
        elif line.startswith(" "):
            rows.append(f'<span data-n="{new_number}">{text}</span>')
            old_number += 1
            new_number += 1
        else:
            rows.append(f"<i>{text}</i>")
    blocks = []
    for start in range(0, len(rows), _LINES_IN_A_BLOCK):
        block = rows[start : start + _LINES_IN_A_BLOCK]
        size = "full" if len(block) == _LINES_IN_A_BLOCK else "short"
        blocks.append(f'<div class="patch {size}">{"".join(block)}</div>')
    return Markup("".join(blocks))
