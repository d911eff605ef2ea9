"""Connects the tracking of files to a host's runs. The rest of this package loads only for a run that may write."""

from atomic.actors.journal_writer import RunLog
from atomic.control.host import Host
from atomic.fork.fingerprints import may_write
from atomic.journal.state import RunState


async def keep_changes_on_release(host: Host, log: RunLog) -> None:
    """Record what a run did to files, just before this process lets it go."""
    if not log.failure and _needs_final_scan(log.state):
        from atomic.control.files.changes import keep_changes

        await keep_changes(log, host.services)


def _needs_final_scan(state: RunState) -> bool:
    """Return whether a stopping run's files are worth a scan.

    A scan takes a few git processes, which is too much for each row of a batch or for a run whose tools only compute.
    """
    if state.files.of_prompts:
        return True
    if state.final and (state.created.key or "").startswith("batch:"):
        return False
    recipes = {node.start.recipe for node in state.nodes if node.start.kind == "tool"}
    return any(may_write(recipe) for recipe in recipes)
