"""Looking after a journal and a repository: export, import, prune and clean. Only `clean` is in the table."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

from atomic.actors.journal_writer import in_thread, read_state
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import OptionalRunId, operation
from atomic.control.operations.steering import delete
from atomic.journal.store import CHAT, Listing
from atomic.values.errors import AtomicError, WorkflowRunNotFoundError
from atomic.values.leftovers import Leftover

if TYPE_CHECKING:
    from atomic.control.archive import Tally


async def export_runs(
    host: Host,
    caller: Caller,
    open_file: Callable[[], contextlib.AbstractContextManager[BinaryIO]],
    runs: Sequence[str] = (),
    *,
    whole_journal: bool = False,
    secrets: bool = False,
) -> "Tally":
    """Write runs as `atomic export` does, and return how many were written and which were left out.

    This blocks the event loop while it writes, so use a runtime that has no runs at work.

    Args:
        open_file: Opens the file to write. It is called only once every named run has been found.
        runs: The runs to write. The default is all of this project's.
        whole_journal: Make the default every project's runs, and the chats.
        secrets: Also write the runs that changed a file which holds a secret. They are otherwise left out.
    """
    from atomic.control import archive
    from atomic.workspace.file_secrets import remember_secrets_around

    remember_secrets_around(host.cwd)
    named = {}
    for selector in runs:
        listing = await host.find(selector)
        named[listing.run_id] = listing
    project = None if whole_journal else host.project
    with open_file() as file:
        listings = named.values() or archive.every(host.store, project)
        return archive.export_runs(host.store, listings, file, secrets=secrets)


def import_runs(host: Host, caller: Caller, file: BinaryIO, *, here: bool = False) -> "Tally":
    """Add the runs that `export_runs` wrote, and return how many arrived and which were left out. This blocks.

    A run that the journal has already is left as it is. With `here`, the runs move to this project. Raises
    `InvalidInput` if the file is no export.
    """
    from atomic.control import archive

    return archive.import_runs(host.store, host.owner, file, archive.Project(host.project, host.root) if here else None)


async def prune(
    host: Host,
    caller: Caller,
    older_than: float,
    *,
    failed: bool = False,
    whole_journal: bool = False,
    dry_run: bool = False,
    on_deleted: Callable[[str, str], None] | None = None,
) -> "Tally":
    """Delete the runs that finished more than `older_than` seconds ago, and return how many, and what went wrong.

    Args:
        failed: Delete failed runs too, although they could be resumed.
        whole_journal: Look in every project, and not only in this one.
        dry_run: Count the runs, and delete nothing.
        on_deleted: Is given each deleted run's id, and the message of `delete`, which names any worktree that stays.
    """
    from atomic.control.archive import PAGE, Tally

    cutoff = host.services.clock() - older_than
    project = None if whole_journal else host.project
    tally = Tally()
    after = 0
    while page := await in_thread(host.store.scan, project, after, PAGE):
        after = page[-1].row
        for listing in page:
            try:
                if not await _finished_before(host, listing, cutoff, failed=failed):
                    continue
                if not dry_run:
                    outcome = await delete(host, caller, listing.run_id)
                    if on_deleted:
                        on_deleted(listing.run_id, outcome.message)
                tally.done += 1
            except WorkflowRunNotFoundError:
                continue  # Another process has deleted it.
            except AtomicError as error:
                tally.problems.append(str(error))
    return tally


async def _finished_before(host: Host, listing: Listing, cutoff: float, *, failed: bool) -> bool:
    is_active = listing.owner or listing.status in ("pending", "running", "waiting", "paused")
    if is_active or listing.created_at > cutoff or listing.project.startswith(CHAT):
        return False
    state = await in_thread(read_state, host.store, listing.run_id)
    return state.last.at <= cutoff and (state.final or (failed and state.status == "failed"))


@operation(mutates=True)
async def clean(
    host: Host,
    caller: Caller,
    run_id: OptionalRunId = None,
    *,
    dry_run: Annotated[bool, "Only tell what would be removed"] = False,
) -> list[Leftover]:
    """Remove finished runs' worktrees, and their branches that are merged or empty. It lists what it keeps, and why."""
    from atomic.control import cleaning

    if run_id:
        listings = [await host.find(run_id)]
    else:
        listings = []
        for short_id in await cleaning.runs_with_leftovers(host.services, Path(host.cwd)):
            found = await in_thread(host.store.find, short_id, host.project)
            listings += [listing for listing in found if listing.project == host.project]
    leftovers = []
    for listing in sorted(listings, key=lambda listing: listing.row):
        state = await in_thread(read_state, host.store, listing.run_id)
        if state.final:
            leftovers += await cleaning.clear_leftovers(state, host.services, thorough=True, dry_run=dry_run)
        else:
            leftovers += cleaning.kept_for_unfinished(state)
    return leftovers
