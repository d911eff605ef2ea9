"""Chat with a finished stage. What is said is kept apart from the run, which never changes."""

from typing import Annotated

from atomic.control.caller import Caller
from atomic.control.host import Host
from atomic.control.operations.declaring import RunId, StageId, operation


@operation(mutates=True)
async def chat(
    host: Host, caller: Caller, run_id: RunId, stage_id: StageId, message: Annotated[str, "What to ask"]
) -> str:
    """Ask a finished stage's agent one question, and get its answer. The run does not change."""
    from atomic.sessions.follow_ups import FollowUps

    return await host.feature(FollowUps).ask(run_id, stage_id, message)
