"""The files that a run's steps made or changed, in git or not. A fork runs the steps again whose files are gone.

A run notes them from time to time. Their times tell which steps were at work on them.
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


def _name(node: Node) -> str:
    """The same in a run and in its forks."""
    return digest(key_of(node))


def writers(state: RunState) -> list[Node]:
    return [node for node in state.nodes if is_writer(state, node)]


def seen_through(state: RunState) -> int:
    """The position in the journal up to which the notes have what its finished steps did to files."""
    return max(state.files.scanned_through.get("seen", 0), state.files.scanned_through.get("kept", 0))


def unseen_tools(state: RunState) -> list[Node]:
    """Those that name a way to write, and finished after the last look."""
    seen = seen_through(state)
    tools = (node for node in state.nodes if node.settled > seen and node.start.kind == "tool")
    return [node for node in tools if likely_writes(node.start.recipe)]


def noted(state: RunState) -> dict[str, MadeFile]:
    """By their paths in the run's folder, as of the last look. Before its first, a fork has its source's."""
    return state.files.made


async def find(state: RunState, services: Services, in_git: Mapping[str, bool]) -> dict[str, MadeFile]:
    """Those that are there now. `in_git` has the ones that git saw change, and whether each was there before."""
    folder = Path(state.created.cwd)
    hidden = {file.resolve() for file in (*services.hidden, atomic_home())}
    return await in_thread(_look, state, [*await _roots(folder, services), *in_git], in_git, hidden)


def _look(state: RunState, roots: list[str], in_git: Mapping[str, bool], hidden: set[Path]) -> dict[str, MadeFile]:
    folder, every, seen = Path(state.created.cwd), writers(state), seen_through(state)
    steps = [node for node in every if not (verdict := state.verdicts.get(node.index)) or verdict.why]
    starts = [node.start.at for node in steps]
    ends = list(itertools.accumulate((node.ended_at or math.inf for node in steps), max))
    earliest = [node for node in steps if likely_writes(node.start.recipe) and not 0 < node.settled <= seen][:1]

    def at_work(moment: float) -> list[Node]:
        """The first and the last to begin, of those that were. A file's time may be a tick behind."""
        first, last = bisect.bisect_left(ends, moment), bisect.bisect(starts, moment + parcels.CLOCK_TICK) - 1
        return [steps[first], steps[last]] if first <= last else []

    skipped = {*_known_otherwise(state), *hidden}
    made = {
        path: each
        for path, each in noted(state).items()
        if os.path.lexists(file := folder / path) and file not in skipped
    }
    named = {_name(node): node for node in every} if made else {}
    changes = changed_files(folder, dict.fromkeys(roots), lambda at: bool(at_work(at)), skipped)
    for change in itertools.islice(changes, limits.UNTRACKED_FILES_RECORDED):
        began, ended = [] if in_git.get(change.path) else at_work(change.made_at), at_work(change.changed_at)
        known = [named[each.first]] if (each := made.get(change.path)) and each.first in named else []
        first = min([*known, *(began or earliest), ended[0]], key=lambda node: node.index)
        made[change.path] = MadeFile(stamp_of(folder / change.path), _name(first), _name(ended[-1]))
    return made


async def may_be_gone(folder: Path, since: float, services: Services) -> bool:
    """Whether a file of which there is no note could have left the folder."""
    return await in_thread(may_have_lost_files, folder, await _roots(folder, services), since)


async def _roots(folder: Path, services: Services) -> list[str]:
    if not Repository.around(folder):
        return await in_thread(os.listdir, folder)
    listing = await Git(services.processes, folder)("ls-files", "--others", "--directory", "-z")
    return [path.removesuffix("/") for path in listing.split("\0") if path]


def _known_otherwise(state: RunState) -> list[Path]:
    """What is in a stage's snapshots, or is its `output`, is looked for when the fork reaches that stage."""
    results = (node.outcome.value for node in state.nodes if node.outcome and node.start.kind in ("stage", "prompt"))
    outputs = [Path(result["output"]) for result in results if isinstance(result, dict) and "output" in result]
    return [*outputs, *(Path(str(files.root), path) for _, files in all_files(state) for path in files.changed or ())]


def gone(state: RunState, folder: Path) -> list[LostFile]:
    """Those that are not in this folder."""
    return as_lost(state, folder, [path for path in noted(state) if not os.path.lexists(folder / path)], "{} is gone")


def as_lost(state: RunState, folder: Path, paths: list[str], why: str) -> list[LostFile]:
    """A stamp that the file has even now cannot tell when it is back."""
    made, steps = noted(state), {_name(node): node.index for node in writers(state)} if paths else {}
    stamps = {path: "" if stamp_of(folder / path) == made[path].stamp else made[path].stamp for path in paths}
    return [
        LostFile(path, why.format(one_line(path, 60)), stamps[path], steps[each.first], steps[each.last])
        for path in paths
        if (each := made[path]).first in steps and each.last in steps
    ]
