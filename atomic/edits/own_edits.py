"""Tells whether a run's own steps have edited its workflow. Such an edit is an agent's, and must not run unconfined."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from atomic.journal.changes import CHECKOUT, FilesChanged
from atomic.journal.code_events import Code
from atomic.journal.contents import content_id
from atomic.journal.state import RunState
from atomic.workspace.checkpoint_store import load_checkpoint
from atomic.workspace.folders import folder_path
from atomic.workspace.plain_git import PlainGit
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import GitFailed


def edit_by_run(state: RunState, root: Path) -> str | None:
    """Return a clause about a file of the workflow that the run has changed, and that has not been put back.

    `root` is the project's folder on this host. This blocks.
    """
    code = state.code.current
    if code is None:
        return None
    for path, content in _files_that_decide(code):
        file = root / path
        if _content_of(file) == content:
            continue
        shared = [event.shared for event in _changes_to(state, path, file)]
        if not all(shared):
            return f"the run's own steps edited {path}"
        if shared or _has_open_call(state, file) or _was_written_unseen(state, file):
            return f"the run's own steps may have edited {path}"
    return None


def _files_that_decide(code: Code) -> Iterator[tuple[Path, str | None]]:
    """Yield a version's files with their contents' ids, and with `None` those that would take over its imports."""
    own = {Path(file.path): file.content for file in code.files}
    yield from own.items()
    for file in code.files[1:]:
        path = Path(file.path)
        packages = [path.with_suffix("") / "__init__.py"]
        if "." in file.module and file.module.partition(".")[0] != "atomic":
            packages.append(path.parent / "__init__.py")
        yield from ((package, None) for package in packages if package not in own)


def _content_of(file: Path) -> str | None:
    try:
        return content_id(file.read_bytes())
    except OSError:
        return None


def _changes_to(state: RunState, path: Path, file: Path) -> Iterator[FilesChanged]:
    """Yield the changes of the run's steps to a file, since it came to its code. `path` is from the project's root."""
    names: dict[str, set[str]] = {}
    for event in state.files.changes[state.code.since :]:
        if event.folder not in names:
            top = folder_path(state, event.folder)
            inside = [each for each in (file, file.resolve(), Path(state.root, path)) if each.is_relative_to(top)]
            names[event.folder] = {each.relative_to(top).as_posix() for each in inside}
            if event.folder == CHECKOUT and not top.is_dir():  # The run comes from another host.
                names[event.folder].add(path.as_posix())
        change = event.change
        if event.steps and any(name in change.files or name in change.appeared for name in names[event.folder]):
            yield event


def _has_open_call(state: RunState, file: Path) -> bool:
    """Return whether a writing call on this host, whose changes are not recorded yet, could have reached the file."""
    return any(
        file.resolve().is_relative_to(folder_path(state, name)) and load_checkpoint(taken.checkpoint or "")
        for name, taken in state.files.cut_off.items()
    )


def _was_written_unseen(state: RunState, file: Path) -> bool:
    """Return whether git ignores a file, so that no checkpoint has its bytes, and it changed while a step worked."""
    try:
        changed_at = file.stat().st_ctime
    except OSError:
        return False
    steps = (node for node in state.nodes if node.start.kind in ("tool", "stage", "prompt") and not node.start.block)
    if changed_at < state.code.chosen_at or not any(
        node.start.at <= changed_at <= (node.ended_at or math.inf) for node in steps
    ):
        return False
    repository = Repository.around(file.parent)
    if repository is None:
        return False
    name = os.fsencode(f"./{file.relative_to(repository.root)}")
    try:
        return bool(PlainGit.of(repository)("check-ignore", "--stdin", "-z", input=name, accept=1))
    except (GitFailed, OSError):
        return True
