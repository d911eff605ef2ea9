"""Finds the files that still exist, but no longer hold what a run's steps wrote.

A person's own edit does not count, because a fork keeps it.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from atomic.actors.journal_writer import in_thread, read_state
from atomic.actors.snapshots import all_files
from atomic.control.files.changes import latest_parcel
from atomic.control.files.untracked import as_lost, recorded_files
from atomic.control.host import Host
from atomic.journal.fork_events import LostFile
from atomic.journal.state import RunState
from atomic.values.errors import AtomicError
from atomic.workspace import parcels, snapshots
from atomic.workspace.recent_files import is_rewritten, stamp_of
from atomic.workspace.worktrees import Git

_RUNS_ASKED = 50
"""How many of the project's latest runs are searched for one that has replaced a file."""


async def overwritten(state: RunState, folder: Path, git: Git | None, host: Host) -> list[LostFile]:
    """Return the run's files that have been put back as they were, and those that another run has written anew."""
    made = recorded_files(state)
    parcel = latest_parcel(state)
    edits = parcel.edits if git and parcel else {}

    # A file has a path, which is relative to `folder`, and perhaps a name in git, which is relative to the repository.
    git_names: dict[str, str] = {}
    now: Mapping[str, str | None] = {}
    if git:
        for name in edits:
            path = parcels.seen_from(folder, git, name)
            if path in made:
                git_names[path] = name
        if git_names:
            now = await snapshots.contents(git, git_names.values())
    differing = {path: name for path, name in git_names.items() if name in now and now[name] != edits[name][1]}
    old_contents = {(name, old) for name, (old, _) in edits.items()}
    if parcel:
        old_contents |= {(name, old) for name, (old, _) in parcel.changed.items()}
    restored = [path for path, name in differing.items() if (name, now[name]) in old_contents]

    def written_by_other_runs() -> list[str]:
        contents = {(name, now[name]): path for path, name in differing.items() if path not in restored}
        rewritten = [path for path in made if path not in git_names and is_rewritten(folder / path, made[path].stamp)]
        stamps = {path: stamp_of(folder / path) for path in (*rewritten, *contents.values())}
        if not stamps:
            return []
        found: set[str] = set()
        for other in _runs_in(folder, host):
            if other.run_id != state.run_id:
                found.update(path for path, theirs in recorded_files(other).items() if stamps.get(path) == theirs.stamp)
                found.update(contents[each] for each in contents.keys() & _written_by_stages(other))
        return sorted(found)

    replaced = []
    for path in await in_thread(written_by_other_runs):
        if git and path in git_names and await _still_has(git, folder / path, *edits[git_names[path]]):
            continue
        replaced.append(path)
    return [
        *await in_thread(as_lost, state, folder, restored, "{} has been restored"),
        *await in_thread(as_lost, state, folder, replaced, "another run has replaced {}"),
    ]


def _runs_in(folder: Path, host: Host) -> Iterator[RunState]:
    """Yield those of the project's latest runs that worked in this folder."""
    for run in host.store.list_runs(host.project, None, _RUNS_ASKED):
        with contextlib.suppress(AtomicError):  # It is damaged, or has just been deleted.
            state = read_state(host.store, run.run_id)
            if state.created.cwd == str(folder):
                yield state


def _written_by_stages(state: RunState) -> set[tuple[str, str | None]]:
    """Return each path that a run's stages changed, paired with each content that they gave it."""
    return {(path, new) for _, files in all_files(state) for path, (_, new) in (files.changed or {}).items()}


async def _still_has(git: Git, file: Path, old: str | None, new: str | None) -> bool:
    """Return whether a file has the lines that a change from blob `old` to `new` added, and lacks those it removed."""
    try:
        texts = [await git("cat-file", "blob", each) if each else "" for each in (old, new)]
        texts.append(await in_thread(file.read_text, "utf-8", "replace"))
    except (AtomicError, OSError):
        return False
    before, after, now = await in_thread(lambda: [Counter(text.rstrip().splitlines()) for text in texts])
    has_added = after - before <= now - before
    lacks_removed = before - after <= before - now
    return before != after and has_added and lacks_removed
