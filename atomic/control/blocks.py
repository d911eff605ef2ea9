"""Staying with a run through a block that clears by itself, for a caller whose runtime would otherwise close."""

from atomic.control.runtime import Runtime
from atomic.control.views import RunView


def is_in_outage(run: RunView) -> bool:
    """Return whether a run is blocked because its model is down. That wait has a limit, so callers stay for it."""
    return run.status == "blocked" and run.error is not None and run.error.code == "unavailable"


async def wait_while_blocked(runtime: Runtime, run_id: str) -> None:
    """Return as soon as a run has any status but `blocked`."""
    async with runtime.observe(run_id, brief=True) as frames:
        async for frame in frames:
            if frame.runs[0].status != "blocked":
                return
