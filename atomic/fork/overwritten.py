"""The files that are still there, but without what a run's steps wrote. A person's edit is kept, and does not count."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from atomic.actors.journal_writer import in_thread, read_state
from atomic.actors.snapshots import all_files
from atomic.control.files.changes import latest_parcel
from atomic.control.files.untracked import as_lost, noted
from atomic.control.host import Host
from atomic.journal.fork_events import LostFile
from atomic.journal.state import RunState
from atomic.values.errors import AtomicError
from atomic.workspace import parcels, snapshots
from atomic.workspace.recent_files import is_rewritten, stamp_of
from atomic.workspace.worktrees import Git

_RUNS_ASKED = 50


async def overwritten(state: RunState, folder: Path, git: Git | None, host: Host) -> list[LostFile]:
    """Those that have been put back as they were, and those that another run has written anew."""
    made, parcel = noted(state), latest_parcel(state)
    edits = parcel.edits if git and parcel else {}
    in_git = {path: name for name in edits if git and (path := parcels.seen_from(folder, git, name)) in made}
    now = await snapshots.contents(git, in_git.values()) if git and in_git else {}
    present = {path: name for path, name in in_git.items() if name in now and now[name] != edits[name][1]}
    earlier = {(name, old) for each in (edits, parcel.changed if parcel else {}) for name, (old, _) in each.items()}
    restored = [path for path, name in present.items() if (name, now[name]) in earlier]

    def by_other_runs() -> list[str]:
        contents = {(name, now[name]): path for path, name in present.items() if path not in restored}
        rewritten = [path for path in made if path not in in_git and is_rewritten(folder / path, made[path].stamp)]
        stamps = {path: stamp_of(folder / path) for path in (*rewritten, *contents.values())}
        found: set[str] = set()
        for other in _runs_in(folder, host) if stamps else ():
            if other.run_id != state.run_id:
                found.update(path for path, theirs in noted(other).items() if stamps.get(path) == theirs.stamp)
                found.update(contents[each] for each in contents.keys() & _written_by_stages(other))
        return sorted(found)

    replaced = [
        path
        for path in await in_thread(by_other_runs)
        if not (git and path in in_git and await _still_has(git, folder / path, *edits[in_git[path]]))
    ]
    return [
        *await in_thread(as_lost, state, folder, restored, "{} has been restored"),
        *await in_thread(as_lost, state, folder, replaced, "another run has replaced {}"),
    ]


def _runs_in(folder: Path, host: Host) -> Iterator[RunState]:
    for run in host.store.list_runs(host.project, None, _RUNS_ASKED):
        with contextlib.suppress(AtomicError):  # It is damaged, or has just been deleted.
            if (state := read_state(host.store, run.run_id)).created.cwd == str(folder):
                yield state


def _written_by_stages(state: RunState) -> set[tuple[str, str | None]]:
    """Paths, each with a content that a stage gave it."""
    return {(path, new) for _, files in all_files(state) for path, (_, new) in (files.changed or {}).items()}


async def _still_has(git: Git, file: Path, old: str | None, new: str | None) -> bool:
    """Whether the lines that a change added are in the file, and those that it took out are not."""
    try:
        texts = [await git("cat-file", "blob", each) if each else "" for each in (old, new)]
        texts.append(await in_thread(file.read_text, "utf-8", "replace"))
    except (AtomicError, OSError):
        return False
    before, after, now = await in_thread(lambda: [Counter(text.rstrip().splitlines()) for text in texts])
    return before != after and after - before <= now - before and before - after <= before - now
