"""The diff that a review is about. The journal keeps it beside the question, which has only its start."""

import attrs

from atomic.control.file_views import ChangedFile
from atomic.values.plurals import counted

_SUMMARY_FILES = 20
_SUMMARY_PATCH_CHARACTERS = 4000


@attrs.frozen(kw_only=True)
class DiffHunk:
    """Some changed lines, with a few around them."""

    old_start: int
    new_start: int
    heading: str
    """The start of the function or section that the lines are in."""
    lines: tuple[str, ...]
    """Each starts with a space, `+` or `-`, and has no line ending."""


@attrs.frozen(kw_only=True)
class ReviewedFile(ChangedFile):
    """One file of a review. Its text has secrets masked, and must still be escaped wherever it is shown."""

    version: str
    """Changes whenever the file does, even if it is binary or too large to show."""
    worktree: str | None = None
    """The name that the workflow gave the worktree, if the review is of the run's worktrees."""
    hunks: tuple[DiffHunk, ...] = ()
    patch: str = ""
    """The same changes in git's format."""


@attrs.frozen
class ReviewDiff:
    """The changes that a person is asked to review, as they were when the question was put."""

    files: tuple[ReviewedFile, ...]
    uncommitted: tuple[str, ...] = ()
    """If the run has made commits, those of its files that the last commit does not have as they are shown."""

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self._listing(len(self.files)), self._patch().removesuffix("\n")]))

    def summary(self) -> tuple[str, bool]:
        """Return the first files and the start of the patch, and whether that is all of it."""
        patch = self._patch()
        start = patch[: patch.rfind("\n", 0, _SUMMARY_PATCH_CHARACTERS) + 1]
        is_whole = start == patch and len(self.files) <= _SUMMARY_FILES
        return f"{self._listing(_SUMMARY_FILES)}\n\n{start}".rstrip("\n"), is_whole

    def warnings(self, most: int) -> list[str]:
        """Return what a reviewer must know that the patch does not show, with at most so many files named."""
        if not self.uncommitted:
            return []
        more = " and more" if len(self.uncommitted) > most else ""
        return [f"The last commit differs from this in: {', '.join(self.uncommitted[:most])}{more}"]

    def _patch(self) -> str:
        return "".join(file.patch for file in self.files)

    def _listing(self, most: int) -> str:
        lines = self._rows(most) if self.files else ["No file has changed."]
        return "\n".join([*lines, *self.warnings(most)])

    def _rows(self, most: int) -> list[str]:
        added = sum(file.added for file in self.files)
        removed = sum(file.removed for file in self.files)
        lines = [f"Changed {counted(len(self.files), 'file')}, +{added:,} -{removed:,}:"]
        for file in self.files[:most]:
            size = f"+{file.added} -{file.removed}" if file.form == "text" else file.form.replace("_", " ")
            line = f"  {file.status:<8}  {size}  {file.path}"
            if file.worktree:
                line += f"  (in {file.worktree})"
            if file.shared:
                line += "  (may hold someone else's work)"
            lines.append(line)
        if len(self.files) > most:
            lines.append(f"  and {len(self.files) - most:,} more")
        return lines
