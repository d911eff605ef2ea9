"""Finds what a live run has changed in a checkout, and has not committed."""

from collections.abc import Mapping, Sequence

import attrs
import msgspec
import trio

from atomic.delivery.checkout import Checkout, Entry
from atomic.delivery.own_changes import OwnChangeFinder, OwnChanges, within
from atomic.delivery.screening import Screening
from atomic.delivery.steps import DeliverySteps
from atomic.journal.changes import FilesChanged
from atomic.workspace.folders import folder_path
from atomic.workspace.prepared_files import PreparedFiles


@attrs.frozen
class Uncommitted:
    """How a checkout differs from its head commit."""

    head: str
    """It is "" before the first commit."""
    committed: Mapping[str, Entry]
    paths: set[str]
    """The files that anyone has changed."""
    own: OwnChanges
    by_agents: Sequence[FilesChanged] = ()
    """The changes that the run's agents have made there, committed or not."""


async def find_uncommitted(
    steps: DeliverySteps, checkout: Checkout, allow: Sequence[str] = (), *, only_agents: bool = False
) -> Uncommitted:
    """Return a checkout's uncommitted changes, and the run's part of them.

    With `only_agents`, a file that none of the run's agents has changed is not counted as the run's.
    Raises `GitFailed` if the run's changes there were not recorded.
    """
    head = await checkout.commit_id("HEAD")
    committed = await checkout.entries(await checkout.tree_of(head))
    paths = await checkout.uncommitted()
    paths -= Screening(checkout, committed, allow).by_products(paths)
    state = steps.parts.recorder.state
    folder = await steps.folder_name(checkout.root)
    is_own_worktree = str(checkout.root) in state.files.worktrees

    if is_own_worktree and steps.why_unrecorded:
        prepared = await trio.to_thread.run_sync(PreparedFiles.of, checkout.root)
        made = {path for path in paths if not prepared.has_unchanged(checkout.root / path)}
        return Uncommitted(head, committed, paths, OwnChanges(whole=made))
    steps.require_record(checkout.root)

    history = await steps.history()
    events = [event for event in history.events if event.folder == folder and event.steps]
    if is_own_worktree:
        # The worktree was made for the run, so what a step left there when it was cut off is the step's own.
        events = [msgspec.structs.replace(event, shared=False) for event in events]
    prefix = "/".join(checkout.root.relative_to(folder_path(state, folder).resolve()).parts)
    events = within(events, prefix)
    by_agents = [event for event in events if any(state.nodes[step].start.kind != "tool" for step in event.steps)]
    candidates = paths
    if only_agents:
        candidates = paths & {path for event in by_agents for path in event.change.files}
    own = await OwnChangeFinder(steps.processes, checkout, events, history.read, committed).find(candidates)
    return Uncommitted(head, committed, paths, own, by_agents)
