"""What `diff`, `undo` and `apply` reply."""

from typing import Literal

import attrs


@attrs.frozen(kw_only=True)
class ChangedFile:
    """One file of a diff. Its path starts at the top of the repository."""

    path: str
    status: Literal["added", "deleted", "renamed", "modified"]
    old_path: str | None = None
    """The path from which it was renamed."""
    form: Literal["text", "binary", "too_large"] = "text"
    """Only text has counts of lines. A file that is too large for the journal is not in the patch."""
    added: int = 0
    removed: int = 0
    shared: bool = False
    """Whether some of the change may be someone else's work."""


@attrs.frozen(kw_only=True)
class RunDiff:
    """What a run, or a part of it, changed in files."""

    run_id: str
    files: tuple[ChangedFile, ...]
    patch: str | None
    """The changes in git's format, unless only the list of files was asked for."""
    worktrees: tuple[str, ...] = ()
    """The branches of the worktrees in which these changes were made. It is empty for the checkout."""
    notes: tuple[str, ...] = ()
    """What the patch leaves out, or may hold too much of."""


@attrs.frozen(kw_only=True)
class FilesOutcome:
    """What an undo or an apply did to a checkout."""

    run_id: str
    folder: str
    files: tuple[str, ...]
    """The files that it wrote or deleted."""
    message: str
