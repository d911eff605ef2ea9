"""The actions that only MCP has. Each is a narrow use of the table's operations."""

from typing import Annotated

import attrs

from atomic.agent.resources.documents import authoring_guide
from atomic.control.operations.declaring import RunId
from atomic.control.runtime import Runtime
from atomic.control.table import Operation
from atomic.control.views import RunView
from atomic.serve.mcp.gates import GateForms
from atomic.serve.mcp.replies import call_json, hold_up_fields
from atomic.values.errors import WorkflowRunControlError, WorkflowStageNotFoundError
from atomic.values.records import Json, to_json


@attrs.frozen
class Actions:
    """The methods behind `ACTIONS`. Their docstrings are what the client's model reads."""

    _runtime: Runtime
    _gates: GateForms

    async def inspect(
        self,
        run_id: RunId,
        *,
        last_n: Annotated[int, "How many of the latest calls to give. The default is 20"] = 20,
        label_glob: Annotated[str, "Give only the calls whose label matches, such as review-*"] = "*",
        log_lines: Annotated[int, "How many of the latest log lines to give. The default is 20"] = 20,
    ) -> Json:
        """Show a run at once, with its latest calls and log lines."""
        run, latest, total = await self._runtime.get_excerpt(run_id, last=last_n, names=label_glob)
        logs = run.logs[-log_lines:] if log_lines else ()
        reply = await self.run_json(attrs.evolve(run, logs=logs))
        del reply["nodes"]
        return reply | {"totalCalls": total, "calls": [call_json(node) for node in latest]}

    async def await_(
        self, run_id: RunId, *, wait_ms: Annotated[int, "The longest wait. The default is 20000"] = 20_000
    ) -> Json:
        """Wait until a run ends or is held up. If it is still running, call again."""
        await self._gates.wait(run_id, wait_ms / 1000)
        return await self.inspect(run_id)

    async def stop(
        self, run_id: RunId, *, call_index: Annotated[int | None, "Cancel only this call, from inspect"] = None
    ) -> Json:
        """Cancel a run for good, or one call that is in flight."""
        run = await self._runtime.get_run(run_id)
        if call_index is None:
            outcome = None if run.ended_at else await self._runtime.cancel(run.run_id)
        else:
            call = next((node for node in run.nodes if node.index == call_index), None)
            if call is None or call.kind not in ("stage", "tool"):
                problem = f"Run {run.run_id[:8]} has no stage or tool call with the index {call_index}."
                raise WorkflowStageNotFoundError(f"{problem} inspect lists them.", run.run_id)
            outcome = await self._runtime.cancel(run.run_id, stage_id=call.id)
            if outcome.status == "noop":
                raise WorkflowRunControlError(outcome.message, run.run_id)
        abandoned = to_json(outcome.abandoned_tools) if outcome else []
        return await self.inspect(run.run_id) | {"abandonedTools": abandoned}

    async def guide(self) -> str:
        """Read how to write a workflow file. Do so before you write or edit one."""
        return authoring_guide().body

    async def run_json(self, run: RunView) -> Json:
        """Return a run as any action gives it: with why it is held up, and for a fork that has ended, its report."""
        reply = to_json(run) | hold_up_fields(run, asking=self._gates.is_asking(run))
        if "eligibility" in reply:
            reply["replayEligibility"] = reply.pop("eligibility")
        if run.forked_from and run.ended_at and "dryRun" not in reply:
            reply["resumeReport"] = to_json(await self._runtime.fork_report(run.run_id))
        return reply


ACTIONS = (
    Operation("inspect", Actions.inspect),
    Operation("await", Actions.await_),
    Operation("stop", Actions.stop, mutates=True),
    Operation("guide", Actions.guide),
)
RANGES = {"lastN": (1, 50), "logLines": (0, 50), "waitMs": (0, 25_000)}
"""The least and the most that each of their numeric fields may be."""
