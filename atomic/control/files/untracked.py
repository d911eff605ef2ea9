"""Finds the files that a run's steps made or changed, in git or not, so that a fork can tell which are gone.

A scan compares the files' times with the times at which the steps ran, to learn which steps may have written each.
"""

import bisect
import itertools
import math
import os
from collections.abc import Mapping
from pathlib import Path

from atomic.actors.journal_writer import in_thread
from atomic.actors.snapshots import all_files
from atomic.agent.services import Services
from atomic.fork.fingerprints import likely_writes
from atomic.fork.lineage import is_writer, key_of
from atomic.journal.file_events import MadeFile
from atomic.journal.fork_events import LostFile
from atomic.journal.replay import digest
from atomic.journal.state import Node, RunState
from atomic.values import limits
from atomic.values.settings import atomic_home
from atomic.values.terminal import one_line
from atomic.workspace import parcels
from atomic.workspace.recent_files import changed_files, may_have_lost_files, stamp_of
from atomic.workspace.repository import Repository
from atomic.workspace.worktrees import Git


def _stable_id(node: Node) -> str:
    """Return an id for a step that is the same in a run and in its forks."""
    return digest(key_of(node))


def writers(state: RunState) -> list[Node]:
    """Return the steps that may have changed files, in the order in which they began."""
    return [node for node in state.nodes if is_writer(state, node)]


def scanned_through(state: RunState) -> int:
    """Return the position in the journal up to which scans have recorded what finished steps did to files."""
    positions = state.files.scanned_through
    return max(positions.get("seen", 0), positions.get("kept", 0))


def unscanned_tools(state: RunState) -> list[Node]:
    """Return the tool nodes that are likely to have written, and that finished after the last scan."""
    position = scanned_through(state)
    tools = (node for node in state.nodes if node.settled > position and node.start.kind == "tool")
    return [node for node in tools if likely_writes(node.start.recipe)]


def recorded_files(state: RunState) -> dict[str, MadeFile]:
    """Return the files that the last scan found, by their paths in the run's folder.

    Until its first scan, a fork has those of its source.
    """
    return state.files.made


async def find_made_files(state: RunState, services: Services, in_git: Mapping[str, bool]) -> dict[str, MadeFile]:
    """Return the files that the run's steps made or changed and that exist now, by their paths in its folder.

    `in_git` has the paths that git saw change, each with whether the file existed before.
    """
    hidden = {file.resolve() for file in (*services.hidden, atomic_home())}
    roots = await _untracked_roots(Path(state.created.cwd), services)
    return await in_thread(_scan, state, [*roots, *in_git], in_git, hidden)


class _Timeline:
    """Tells which of some steps were running at a moment. The steps must be in the order in which they began."""

    def __init__(self, steps: list[Node]) -> None:
        self._steps = steps
        self._starts = [node.start.at for node in steps]
        # For each step, when it and all the steps before it had ended.
        self._ends = list(itertools.accumulate((node.ended_at or math.inf for node in steps), max))

    def first_and_last_at(self, file_time: float) -> list[Node]:
        """Return the first and the last to begin of the steps that may have run at this time, or an empty list."""
        first = bisect.bisect_left(self._ends, file_time)
        last = bisect.bisect(self._starts, file_time + parcels.CLOCK_TICK) - 1  # A file's time may be a tick behind.
        if first > last:
            return []
        return [self._steps[first], self._steps[last]]


def _scan(state: RunState, roots: list[str], in_git: Mapping[str, bool], hidden: set[Path]) -> dict[str, MadeFile]:
    """Return the recorded files that still exist, together with those under `roots` that changed while a step ran."""
    folder = Path(state.created.cwd)
    all_writers = writers(state)
    steps = [node for node in all_writers if not _was_reused(state, node)]
    timeline = _Timeline(steps)
    position = scanned_through(state)
    unscanned = [node for node in steps if likely_writes(node.start.recipe) and not 0 < node.settled <= position]

    skipped = {*_tracked_by_stages(state), *hidden}
    made: dict[str, MadeFile] = {}
    for path, recorded in recorded_files(state).items():
        file = folder / path
        if os.path.lexists(file) and file not in skipped:
            made[path] = recorded
    steps_by_id = {_stable_id(node): node for node in all_writers} if made else {}

    changes = changed_files(folder, dict.fromkeys(roots), lambda at: bool(timeline.first_and_last_at(at)), skipped)
    for change in itertools.islice(changes, limits.UNTRACKED_FILES_RECORDED):
        at_last_change = timeline.first_and_last_at(change.changed_at)
        existed_before = in_git.get(change.path)
        at_creation = [] if existed_before else timeline.first_and_last_at(change.made_at)
        # If no step created the file, any step since the last scan may have been the first to change it.
        candidates = [*(at_creation or unscanned[:1]), at_last_change[0]]
        earlier = made.get(change.path)
        if earlier and earlier.first in steps_by_id:
            candidates.append(steps_by_id[earlier.first])
        first = min(candidates, key=lambda node: node.index)
        made[change.path] = MadeFile(stamp_of(folder / change.path), _stable_id(first), _stable_id(at_last_change[-1]))
    return made


def _was_reused(state: RunState, node: Node) -> bool:
    """Return whether a fork took this step's result from its source, and so did not run it."""
    verdict = state.verdicts.get(node.index)
    return verdict is not None and not verdict.why


async def may_be_gone(folder: Path, since: float, services: Services) -> bool:
    """Return whether a file that no scan recorded could have left the folder since a given time."""
    return await in_thread(may_have_lost_files, folder, await _untracked_roots(folder, services), since)


async def _untracked_roots(folder: Path, services: Services) -> list[str]:
    """Return the topmost paths in a folder that git does not track. Outside a repository, that is every entry."""
    if not Repository.around(folder):
        return await in_thread(os.listdir, folder)
    listing = await Git(services.processes, folder)("ls-files", "--others", "--directory", "-z")
    return [path.removesuffix("/") for path in listing.split("\0") if path]


def _tracked_by_stages(state: RunState) -> list[Path]:
    """Return the stages' `output` files and those in their snapshots. A fork checks them when it reaches the stage."""
    paths: list[Path] = []
    for node in state.nodes:
        if node.outcome and node.start.kind in ("stage", "prompt"):
            result = node.outcome.value
            if isinstance(result, dict) and "output" in result:
                paths.append(Path(result["output"]))
    for _, files in all_files(state):
        paths.extend(Path(str(files.root), path) for path in files.changed or ())
    return paths


def missing_files(state: RunState, folder: Path) -> list[LostFile]:
    """Return the recorded files that are not in this folder."""
    paths = [path for path in recorded_files(state) if not os.path.lexists(folder / path)]
    return as_lost(state, folder, paths, "{} is gone")


def as_lost(state: RunState, folder: Path, paths: list[str], why: str) -> list[LostFile]:
    """Describe recorded files as lost, each with the first and the last step that may have written it.

    `why` is the reason to show, with `{}` for the path. A file whose steps are not in this run is left out.
    """
    if not paths:
        return []
    indexes = {_stable_id(node): node.index for node in writers(state)}
    lost: list[LostFile] = []
    for path in paths:
        recorded = recorded_files(state)[path]
        if recorded.first not in indexes or recorded.last not in indexes:
            continue
        # A fork knows by the stamp that the file is back. That cannot work if the wrong file has the stamp already.
        stamp = "" if stamp_of(folder / path) == recorded.stamp else recorded.stamp
        reason = why.format(one_line(path, 60))
        lost.append(LostFile(path, reason, stamp, indexes[recorded.first], indexes[recorded.last]))
    return lost
