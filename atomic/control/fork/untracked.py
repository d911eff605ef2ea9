"""The files that a run's steps made and git does not track. A fork runs the steps again whose files are gone.

A run notes them as it stops. Their times tell which steps were at work on them, so no step pays for being watched.
"""

import bisect
import itertools
import os
import time
from pathlib import Path

from atomic.actors.snapshots import all_files
from atomic.actors.writer import in_thread
from atomic.agent.services import Services
from atomic.journal.fingerprints import likely_writes, may_write
from atomic.journal.lineage import key_of
from atomic.journal.replay import digest
from atomic.journal.state import Node, RunState
from atomic.system import parcels
from atomic.system.recent_files import changed_files
from atomic.system.repository import Repository
from atomic.system.worktrees import Git
from atomic.values.settings import atomic_home

MOST_NOTED = 1000

Made = dict[str, list[str]]
"""For each path in the run's folder, the first and the last step that may have written it."""


def _name(node: Node) -> str:
    """The same in a run and in its forks."""
    return digest(key_of(node))


def writers(state: RunState) -> list[Node]:
    """The tool nodes that may change files, and the prompts whose agents have used a tool that can."""
    return [
        node
        for node in state.nodes
        if (may_write(node.start.recipe) if node.start.kind == "tool" else f"files {node.index}" in state.notes)
    ]


def noted(state: RunState) -> Made:
    """As of the run's last stop. Before its first, a fork has its source's."""
    return dict(state.notes.get("untracked", {}))


async def find(state: RunState, services: Services) -> Made:
    """Those that are there now."""
    folder, steps = Path(state.created.cwd), writers(state)
    if not steps:
        return {}
    starts = [node.start.at for node in steps]
    ends = list(itertools.accumulate((node.ended_at or time.time() for node in steps), max))
    earliest = next((node for node in steps if likely_writes(node.start.recipe)), steps[-1])

    def at_work(moment: float) -> list[Node]:
        """The first and the last to begin, of those that were. A file's time may be a tick behind."""
        first, last = bisect.bisect_left(ends, moment), bisect.bisect(starts, moment + parcels.CLOCK_TICK) - 1
        return [steps[first], steps[last]] if first <= last else []

    def look() -> Made:
        made = {path: names for path, names in noted(state).items() if os.path.lexists(folder / path)}
        for change in itertools.islice(changed_files(folder, roots, lambda at: bool(at_work(at)), skipped), MOST_NOTED):
            began, ended = at_work(change.made_at), at_work(change.changed_at)
            first = began[0] if began else min(earliest, ended[0], key=lambda node: node.index)
            made[change.path] = [_name(first), _name(ended[-1])]
        return made

    roots = await _roots(folder, services)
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


def lost(state: RunState, folder: Path) -> dict[str, list[Node]]:
    """For each of them that is not in this folder, the steps that make it again."""
    steps = writers(state)
    named, found = {_name(node): node for node in steps}, {}
    for path, names in noted(state).items():
        if not os.path.lexists(folder / path) and all(name in named for name in names):
            first, last = (named[name] for name in names)
            between = (node for node in steps if node.opened <= last.opened and node.settled >= first.opened)
            found[path] = [n for n in between if n.start.kind == "tool" or n is first or n.settled >= last.opened]
    return found
