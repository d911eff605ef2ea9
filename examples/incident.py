from pathlib import Path
from typing import Literal

import attrs

from atomic import Context, StepTimeout, workflow


@attrs.frozen
class Diagnosis:
    cause: str
    action: Literal["roll back", "wait"]


@workflow
async def incident(ctx: Context, alert: str, log: Path, rollback: str = "make rollback") -> str:
    """Diagnose an alert, ask the person on call before rolling back, and wait for the all-clear."""

    def search_log(word: str) -> list[str]:
        """The last lines of the service's log that hold a word."""
        return [line for line in (ctx.cwd / log).read_text().splitlines() if word in line][-50:]

    options = {"schema": Diagnosis, "tools": ["read", "grep"], "custom_tools": [search_log], "max_turns": 20}
    diagnosis = (await ctx.task("diagnose", f"Find the cause of this alert: {alert}", **options)).value
    try:
        if diagnosis.action == "roll back" and await ctx.ui.confirm("Roll back?", details=diagnosis.cause, timeout=900):
            await ctx.shell("rollback", rollback, on_interrupt="ask")
        cleared = await ctx.receive("recovered", timeout=3600)  # atomic send workflow:RUN/recovered "Errors are at 0."
    except StepTimeout:
        return f"Escalate: {diagnosis.cause}"
    return f"Recovered: {cleared.message}"
