"""The `workflow` tool for a client: its runs have processes of their own, and its user is asked through forms."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any, Literal

import attrs
import trio

from atomic.agent.mcp.server import ToolServer
from atomic.agent.tools.protocol import Call, Output
from atomic.control.operations.inspection import describe, summarize
from atomic.control.reading import look_at
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS, Operation
from atomic.control.tool import WorkflowTool
from atomic.control.views import RunView
from atomic.journal.selectors import find_gate
from atomic.models.protocol import ToolSpec
from atomic.serve.mcp.actions import ACTIONS, RANGES, Actions
from atomic.serve.mcp.gates import Gates, check_approvals
from atomic.serve.mcp.handover import Detach, Handover
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.records import Json, load, to_json
from atomic.values.secrets import hide_keys

_INSTRUCTIONS = (
    "Atomic runs durable workflows of coding agents. Use the workflow tool: `list` shows what can be run, and `guide` "
    "how to write your own. Runs go on after this session ends."
)
_RUN_FIELDS: dict[str, Json] = {
    "scriptPath": {"type": "string", "description": "For run, in place of workflow: the workflow's file"},
    "args": {"type": "object", "description": "For run, in place of inputs"},
    "resumeFromRunId": {"type": "string", "description": "For run: reuse this run's unchanged steps in the new run"},
    "resumePolicy": {"type": "string", "enum": ["auto"], "description": "A step runs again when in doubt"},
    "checkpointReplies": {"type": "object", "description": "With resumeFromRunId: the user's answers, by callIndex"},
}
_RENAMED = {"scriptPath": "workflow", "args": "inputs"}


class ServedTool(WorkflowTool):
    following = (
        "A run goes on in the background: keep its runId, and follow it with await. A workflow's file runs with the "
        "user's own rights, even to be described or rehearsed. Never put a credential in a request."
    )
    defaults = WorkflowTool.defaults | {"wait": {"timeout": 20}}

    def __init__(self, runtime: Runtime, detach: Detach, nursery: trio.Nursery) -> None:
        super().__init__(runtime, *ACTIONS)
        self._handover = Handover(runtime, detach)
        self._gates = Gates(runtime, self._handover, nursery)
        self._own = Actions(runtime, self._gates)

    @functools.cached_property
    def spec(self) -> ToolSpec:
        spec = super().spec
        fields = spec.parameters["properties"] | _RUN_FIELDS
        for name, (least, most) in RANGES.items():
            fields[name] |= {"minimum": least, "maximum": most}
        return attrs.evolve(spec, parameters=spec.parameters | {"properties": fields})

    async def __call__(self, call: Call) -> Output:
        if call.arguments == {"action": "guide"}:  # As Markdown, without JSON's escapes.
            return Output.of(await self._own.guide())
        output = await super().__call__(call)
        reply = load(hide_keys(output.text))
        structured = reply if isinstance(reply, dict) else {"result": reply}
        return attrs.evolve(output, details={"structuredContent": structured})

    async def _carry_out(self, operation: Operation, fields: dict[str, Json]) -> Json:
        if operation in ACTIONS:
            request = operation.arguments(fields)
            for name, (least, most) in RANGES.items():
                if not least <= fields.get(name, least) <= most:
                    raise InvalidInput(f"{name} must be from {least} to {most}, not {fields[name]}.")
            return await operation(self._own, **request)
        if operation.name == "run":
            reply = await self._run(fields)
        else:
            async with self._handover.waking() if operation.mutates else contextlib.nullcontext():
                reply = await self._operate(operation, operation.arguments(fields))
        return await self._own.whole(reply) if isinstance(reply, RunView) else to_json(reply)

    async def _run(self, fields: dict[str, Json]) -> object:
        for name, ours in _RENAMED.items():
            if name in fields and ours in fields:
                raise InvalidInput(f"Give {name} or {ours}, not both.")
        fields = {_RENAMED.get(name, name): value for name, value in fields.items()}
        check(fields.pop("resumePolicy", "auto"), Literal["auto"], "resumePolicy")
        source, replies = fields.pop("resumeFromRunId", None), fields.pop("checkpointReplies", None)
        if source is None:
            if replies:
                raise InvalidInput("checkpointReplies needs resumeFromRunId: the run that asked.")
            return await self._operate(OPERATIONS["run"], OPERATIONS["run"].arguments(fields))
        request = OPERATIONS["fork"].arguments(fields | {"runId": source, "replies": replies})
        await self._check_replies(request)
        request["keep_inputs"] = "inputs" not in request
        if request.get("dry_run"):
            return await self._runtime.start_fork(**request)
        return await self._launch(self._runtime.start_fork, request)

    async def _operate(self, operation: Operation, request: dict[str, Any]) -> object:
        match operation.name:
            case "wait":
                show = summarize if request.pop("summary", False) else describe
                return await show(self._runtime.host, *await self._gates.wait(**request))
            case "resume":
                return await self._handover.resume(**request)
            case "fork":
                await self._check_replies(request)
            case "answer":
                state, _ = await look_at(self._runtime.host, request["run_id"])
                gate = find_gate(state, request.get("prompt_id"))
                await check_approvals(state, {gate.index: request["response"]})
                outcome = await self._runtime.answer(state.run_id, request["response"], prompt_id=state.node_id(gate))
                return attrs.evolve(outcome, next_step=None)  # The server wakes the run itself.
        if any(each.name == "queue" for each in operation.parameters) and not request.get("dry_run"):
            return await self._launch(functools.partial(operation, self._runtime), request)
        return await operation(self._runtime, **request)

    async def _check_replies(self, request: dict[str, Any]) -> None:
        if replies := request.get("replies"):
            await check_approvals((await self._runtime.host.state_of(request["run_id"]))[0], replies)

    async def _launch(self, launch: Any, request: dict[str, Any]) -> RunView:
        """A cancelled call must not leave a run that is in the journal with nobody to start it."""
        with trio.CancelScope(shield=True):
            admitted: RunView = await launch(**request | {"queue": True})
            if not request.get("queue"):
                await self._handover.wake(admitted.run_id)
        return attrs.evolve(admitted, **attrs.asdict(await self._runtime.get_run(admitted.run_id), recurse=False))


@contextlib.asynccontextmanager
async def open_server(runtime: Runtime, detach: Detach) -> AsyncIterator[ToolServer]:
    async with trio.open_nursery() as nursery:
        yield ToolServer([ServedTool(runtime.acting_as("agent:mcp"), detach, nursery)], instructions=_INSTRUCTIONS)
        nursery.cancel_scope.cancel()
