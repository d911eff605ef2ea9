"""Connects the tracking of files to a host's runs. Its code is loaded only for a run that may write."""

from collections.abc import Awaitable, Callable

from atomic.actors.journal_writer import RunLog
from atomic.actors.parts import RunParts
from atomic.control.host import Host
from atomic.fork.fingerprints import may_write
from atomic.journal.state import RunState


def watch_writing_step(host: Host, run: RunParts, recipe: str) -> Callable[[int], Awaitable[None]] | None:
    """Note that a tool node may write. Returns what it must await before it gives its result, if anything."""
    from atomic.control.files.scanner import FileScanner

    return host.feature(FileScanner).follow(run.recorder, run.supervisor, recipe)


async def keep_changes_on_release(host: Host, log: RunLog) -> None:
    """Record what a run did to files, just before this process lets it go."""
    if not log.failure and _may_have_changed_files(log.state):
        from atomic.control.files.changes import keep_changes

        await keep_changes(log, host.services)


def _may_have_changed_files(state: RunState) -> bool:
    """Looking takes a few git processes: too much for each row of a batch, or for a run whose tools only compute."""
    if state.files.of_prompts:
        return True
    if state.final and (state.created.key or "").startswith("batch:"):
        return False
    return any(map(may_write, {node.start.recipe for node in state.nodes if node.start.kind == "tool"}))
