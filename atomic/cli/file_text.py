"""A run's changes to files, as text for people."""

from atomic.control.file_views import ChangedFile, RunDiff
from atomic.values.plurals import counted

_MOST_CLOSING_FILES = 5
_FORMS = {"binary": "binary", "too_large": "too large"}


def file_table(files: tuple[ChangedFile, ...]) -> str:
    """Return a line for each file, with what happened to it and its counts of lines."""
    counts = [_FORMS.get(file.form) or f"+{file.added:,} -{file.removed:,}" for file in files]
    width = max(map(len, counts), default=0)
    lines = []
    for file, count in zip(files, counts, strict=True):
        name = file.path if file.old_path is None else f"{file.old_path} → {file.path}"
        name = name.replace("\n", "\\n")
        lines.append(f"  {file.status:8}  {count:{width}}  {name}")
    return "\n".join(lines)


def totals(files: tuple[ChangedFile, ...]) -> str:
    """Return how much changed, as in `3 files, +12 -4`."""
    paths = {file.path for file in files}
    count = counted(len(paths), "file")
    return f"{count}, +{sum(file.added for file in files):,} -{sum(file.removed for file in files):,}"


def diff_body(diff: RunDiff) -> str:
    """Return the patch, or the table of files if that was asked for."""
    if diff.patch is not None or not diff.files:
        return (diff.patch or "").removesuffix("\n")
    return f"{file_table(diff.files)}\n{totals(diff.files)}"


def diff_notes(diff: RunDiff) -> list[str]:
    """Return the remarks that go with a diff."""
    return list(diff.notes) if diff.files else ["No file was changed.", *diff.notes]


def closing_lines(diff: RunDiff) -> str:
    """Return what a run that has stopped changed, and the commands for that. It is empty if nothing changed."""
    if not diff.files:
        return ""
    run = diff.run_id[:8]
    lines = [f"Changed {totals(diff.files)}:", file_table(diff.files[:_MOST_CLOSING_FILES])]
    if len(diff.files) > _MOST_CLOSING_FILES:
        lines.append(f"  and {len(diff.files) - _MOST_CLOSING_FILES:,} more")
    if diff.worktrees:
        lines.append(f"`atomic diff {run}` shows the changes, and `atomic apply {run}` puts them into this checkout.")
    else:
        lines.append(f"`atomic diff {run}` shows the changes, and `atomic undo {run}` takes them back.")
    return "\n".join([*lines, *diff.notes])
