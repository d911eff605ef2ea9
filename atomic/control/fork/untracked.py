"""The files that a run's steps made and git does not track. A fork runs the steps again whose files are gone.

A run notes them as it stops. Their times tell which steps were at work on them, so no step pays for being watched.
"""

import bisect
import contextlib
import itertools
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from atomic.actors.snapshots import all_files
from atomic.actors.writer import in_thread, read_state
from atomic.agent.services import Services
from atomic.journal.fingerprints import likely_writes
from atomic.journal.lineage import LostFile, is_writer, key_of, verdict_of
from atomic.journal.replay import digest
from atomic.journal.state import Node, RunState
from atomic.system import parcels
from atomic.system.recent_files import changed_files, is_rewritten, stamp_of
from atomic.system.repository import Repository
from atomic.system.worktrees import Git
from atomic.values.errors import AtomicError
from atomic.values.records import from_json
from atomic.values.settings import atomic_home
from atomic.values.terminal import one_line

if TYPE_CHECKING:
    from atomic.control.host import Host

MOST_NOTED = 1000
_RUNS_ASKED = 50


@attrs.frozen
class Made:
    """A file as the run left it, and the first and the last step that may have written it."""

    stamp: str
    first: str
    last: str


def _name(node: Node) -> str:
    """The same in a run and in its forks."""
    return digest(key_of(node))


def writers(state: RunState) -> list[Node]:
    return [node for node in state.nodes if is_writer(state, node)]


def noted(state: RunState) -> dict[str, Made]:
    """By their paths in the run's folder, as of its last stop. Before its first, a fork has its source's."""
    made: dict[str, Made] = from_json(state.notes.get("untracked", {}), dict[str, Made])
    return made


async def find(state: RunState, services: Services) -> dict[str, Made]:
    """Those that are there now."""
    folder = Path(state.created.cwd)
    steps = [node for node in writers(state) if not (verdict := verdict_of(state, node)) or verdict.why]
    starts = [node.start.at for node in steps]
    ends = list(itertools.accumulate((node.ended_at or time.time() for node in steps), max))
    earliest = [node for node in writers(state) if likely_writes(node.start.recipe)][:1]

    def at_work(moment: float) -> list[Node]:
        """The first and the last to begin, of those that were. A file's time may be a tick behind."""
        first, last = bisect.bisect_left(ends, moment), bisect.bisect(starts, moment + parcels.CLOCK_TICK) - 1
        return [steps[first], steps[last]] if first <= last else []

    def look() -> dict[str, Made]:
        made = {path: each for path, each in noted(state).items() if os.path.lexists(folder / path)}
        for change in itertools.islice(changed_files(folder, roots, lambda at: bool(at_work(at)), skipped), MOST_NOTED):
            began, ended = at_work(change.made_at), at_work(change.changed_at)
            first = began[0] if began else min([*earliest, ended[0]], key=lambda node: node.index)
            made[change.path] = Made(stamp_of(folder / change.path), _name(first), _name(ended[-1]))
        return made

    roots = await _roots(folder, services) if steps else []
    skipped = {*_known_otherwise(state), *(file.resolve() for file in (*services.hidden, atomic_home()))}
    return await in_thread(look)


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
    return _as_lost(state, [path for path in noted(state) if not os.path.lexists(folder / path)], "{} is gone")


async def replaced(state: RunState, folder: Path, host: "Host") -> list[LostFile]:
    """Those that another run has written anew. A person's edit is to be kept, so it does not count."""

    def look() -> list[str]:
        made, found = noted(state), []
        stamps = {path: stamp_of(folder / path) for path in made if is_rewritten(folder / path, made[path].stamp)}
        for run in host.store.list_runs(host.project, None, _RUNS_ASKED) if stamps else ():
            with contextlib.suppress(AtomicError):  # It is damaged, or has just been deleted.
                other = read_state(host.store, run.run_id)
                if other.created.cwd == str(folder):
                    found += [path for path, theirs in noted(other).items() if stamps.get(path) == theirs.stamp]
        return sorted(set(found))

    return _as_lost(state, await in_thread(look), "another run has replaced {}")


def _as_lost(state: RunState, paths: list[str], why: str) -> list[LostFile]:
    made, steps = noted(state), {_name(node): node.index for node in writers(state)} if paths else {}
    return [
        LostFile(path, why.format(one_line(path, 60)), each.stamp, steps[each.first], steps[each.last])
        for path in paths
        if (each := made[path]).first in steps and each.last in steps
    ]
