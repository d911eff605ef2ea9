"""Operations that measure stored runs. They read the journal, and never run a workflow's code."""

from typing import Annotated

from atomic.actors.journal_writer import in_thread
from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import RunId, operation
from atomic.journal.spending import Grouping, SpendingQuery
from atomic.journal.store import CHAT
from atomic.measuring.views import Comparison, RunRecording, UsageRow
from atomic.values.checking import check
from atomic.values.errors import InvalidInput


@operation()
async def usage(
    host: Host,
    caller: Caller,
    *,
    since: Annotated[float | None, "Only the last so many seconds"] = None,
    by: Annotated[Grouping, "What each row is. Days are in UTC"] = "workflow",
    workflow: Annotated[str | None, "Only the runs of the workflow with this name"] = None,
    all: Annotated[bool, "Every project in the journal, and not only this one"] = False,
) -> list[UsageRow]:
    """Add up what runs and chats have spent, deleted ones too."""
    from atomic.measuring.usage import add_up

    query = SpendingQuery(check(by, Grouping, "by"), workflow=workflow)
    if not all:
        query = query._replace(projects=(host.project, f"{CHAT}{host.root}"))
    if since is not None:
        if not check(since, float, "since") >= 0:
            raise InvalidInput(f"since is a number of seconds before now, so it cannot be {since}.")
        query = query._replace(since=max(0.0, host.services.clock() - since))
    return await in_thread(add_up, host.store, query)


@operation()
async def compare(host: Host, caller: Caller, run_id: RunId, other_run_id: RunId) -> Comparison:
    """Show where two runs parted: what differed in each step's prompt, result, files, cost and time."""
    from atomic.measuring.comparing import compare_runs

    return await compare_runs(host, run_id, other_run_id)


@operation()
async def record(host: Host, caller: Caller, run_id: RunId) -> RunRecording:
    """Print a run's model replies and answers, with secrets masked, as a file that a test replays without a key."""
    from atomic.measuring.recording import record_run

    return await record_run(host, run_id)
