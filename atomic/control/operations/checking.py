"""Operations that tell what an edit of a workflow would do to its runs."""

from typing import TYPE_CHECKING, Annotated

from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import operation
from atomic.edits.interface import RunCheck

if TYPE_CHECKING:
    from atomic.edits.checking import EditPreview


@operation()
async def check(
    host: Host,
    caller: Caller,
    workflow: Annotated[str | None, "Only the runs of this name, file.py, file.py:name or plan.toml"] = None,
) -> list[RunCheck]:
    """Replay each unfinished run on today's code, to see which an edit would leave on old code. It changes nothing."""
    from atomic.edits.checking import check_runs

    return await check_runs(host, workflow)


async def preview_resume(host: Host, caller: Caller, run_id: str) -> "EditPreview | None":
    """Return why `resume` would go on with the run's stored code, and the difference, or `None` if it would not."""
    from atomic.edits.checking import preview

    state, owner = await host.state_of(run_id)
    if owner or state.final or state.created.project != host.project:
        return None
    return await preview(host, state)
