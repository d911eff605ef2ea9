"""The actions that only MCP has. Each is a narrow use of the table's operations."""

import fnmatch
import re
from typing import Annotated

import attrs

from atomic.control.operations.declaring import RunId
from atomic.control.operations.inspection import describe
from atomic.control.reading import FoundRun, look_at
from atomic.control.runtime import Runtime
from atomic.control.table import Operation
from atomic.control.views import RunView
from atomic.journal.selectors import SHOWN, open_gates
from atomic.serve.mcp.gates import Gates
from atomic.serve.mcp.replies import call_json, contexts
from atomic.values.errors import WorkflowRunControlError, WorkflowStageNotFoundError
from atomic.values.records import Json, to_json


@attrs.frozen
class Actions:
    _runtime: Runtime
    _gates: Gates

    async def inspect(
        self,
        run_id: RunId,
        *,
        last_n: Annotated[int, "How many of the latest calls to give. The default is 20"] = 20,
        label_glob: Annotated[str, "Give only the calls whose label matches, such as review-*"] = "*",
        log_lines: Annotated[int, "How many of the latest log lines to give. The default is 20"] = 20,
    ) -> Json:
        """Show a run at once, with its latest calls and log lines."""
        return await self._brief(await look_at(self._runtime.host, run_id), last_n, label_glob, log_lines)

    async def await_(
        self, run_id: RunId, *, wait_ms: Annotated[int, "The longest wait. The default is 20000"] = 20_000
    ) -> Json:
        """Wait until a run ends or is held up. If it is still running, call again."""
        return await self._brief(await self._gates.wait(run_id, wait_ms / 1000))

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
            if (outcome := await self._runtime.cancel(run.run_id, stage_id=call.id)).status == "noop":
                raise WorkflowRunControlError(outcome.message, run.run_id)
        abandoned = to_json(outcome.abandoned_tools) if outcome else []
        return await self.inspect(run.run_id) | {"abandonedTools": abandoned}

    async def guide(self) -> str:
        """Read how to write a workflow file. Do so before you write or edit one."""
        from atomic.agent.resources.documents import authoring_guide

        return authoring_guide().body

    async def whole(self, run: RunView) -> Json:
        reply = to_json(run) | contexts(run, asking=self._gates.is_asking(run))
        if "eligibility" in reply:
            reply["replayEligibility"] = reply.pop("eligibility")
        if run.forked_from and run.ended_at and "dryRun" not in reply:
            reply["resumeReport"] = to_json(await self._runtime.fork_report(run.run_id))
        return reply

    async def _brief(self, found: FoundRun, last_n: int = 20, label_glob: str = "*", log_lines: int = 20) -> Json:
        state, matches = found[0], re.compile(fnmatch.translate(label_glob)).match
        calls = [node for node in state.nodes if node.start.kind in SHOWN and matches(node.start.name)]
        gates = open_gates(state)
        run = await describe(self._runtime.host, *found, [*gates, *calls[-last_n:]])
        waiting, latest = run.nodes[: len(gates)], run.nodes[len(gates) :]
        reply = await self.whole(attrs.evolve(run, nodes=waiting, logs=run.logs[-log_lines:] if log_lines else ()))
        del reply["nodes"]
        return reply | {"totalCalls": len(calls), "calls": list(map(call_json, latest))}


ACTIONS = (
    Operation("inspect", Actions.inspect),
    Operation("await", Actions.await_),
    Operation("stop", Actions.stop, mutates=True),
    Operation("guide", Actions.guide),
)
RANGES = {"lastN": (1, 50), "logLines": (0, 50), "waitMs": (0, 25_000)}
