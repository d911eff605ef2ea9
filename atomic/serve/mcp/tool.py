"""The `workflow` tool for a client: its runs have processes of their own, and its user is asked through forms."""

import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Literal

import attrs
import trio

from atomic.agent.mcp.server import ToolServer, caller
from atomic.agent.tools.protocol import Call, Output
from atomic.control.runtime import Runtime
from atomic.control.table import OPERATIONS, Operation
from atomic.control.tool import WorkflowTool
from atomic.control.views import RunView
from atomic.models.protocol import ToolSpec
from atomic.serve.mcp.actions import ACTIONS, RANGES, Actions
from atomic.serve.mcp.gates import GateForms, check_approval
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
    """The model's `workflow` tool with the actions of `ACTIONS` added. It never hosts a run in this process."""

    following = (
        "A run goes on in the background: keep its runId, and follow it with await. A workflow's file runs with the "
        "user's own rights, even to be described or rehearsed. Never put a credential in a request."
    )
    defaults = WorkflowTool.defaults | {"wait": {"timeout": 20}}
    everyday: Mapping[str, tuple[str, ...]] = {
        **{action: fields for action, fields in WorkflowTool.everyday.items() if action not in ("wait", "cancel")},
        "inspect": ("runId", "lastN", "labelGlob", "logLines"),
        "await": ("runId", "waitMs"),
        "stop": ("runId", "callIndex"),
        "guide": (),
    }

    def __init__(self, runtime: Runtime, detach: Detach, nursery: trio.Nursery) -> None:
        super().__init__(runtime, *ACTIONS)
        self._handover = Handover(runtime, detach)
        self._gates = GateForms(runtime, self._handover, nursery)
        self._mcp_actions = Actions(runtime, self._gates)

    @functools.cached_property
    def spec(self) -> ToolSpec:
        """What the client's model is told, with the further fields of `run` and the ranges of the numbers."""
        spec = super().spec
        fields = spec.parameters["properties"] | _RUN_FIELDS
        for name, (least, most) in RANGES.items():
            fields[name] |= {"minimum": least, "maximum": most}
        return attrs.evolve(spec, parameters=spec.parameters | {"properties": fields})

    async def __call__(self, call: Call) -> Output:
        if call.arguments == {"action": "guide"}:  # As Markdown, without JSON's escapes.
            return Output.of(await self._mcp_actions.guide())
        output = await super().__call__(attrs.evolve(call, arguments=self.with_types(call.arguments)))
        reply = load(hide_keys(output.text))
        structured = reply if isinstance(reply, dict) else {"result": reply}
        return attrs.evolve(output, details={"structuredContent": structured})

    async def _carry_out(self, operation: Operation, fields: dict[str, Json]) -> Json:
        if operation in ACTIONS:
            request = operation.arguments(fields)
            for name, (least, most) in RANGES.items():
                if not least <= fields.get(name, least) <= most:
                    raise InvalidInput(f"{name} must be from {least} to {most}, not {fields[name]}.")
            return await operation(self._mcp_actions, **request)
        if operation.name == "run":
            reply = await self._run(fields)
        elif operation.mutates:
            async with self._handover.waking():
                reply = await self._operate(operation, operation.arguments(fields))
        else:
            reply = await self._operate(operation, operation.arguments(fields))
        if isinstance(reply, RunView):
            return await self._mcp_actions.run_json(reply)
        return to_json(reply)

    async def _run(self, fields: dict[str, Json]) -> object:
        """Carry out `run`, which with `resumeFromRunId` is a fork."""
        for name, ours in _RENAMED.items():
            if name in fields and ours in fields:
                raise InvalidInput(f"Give {name} or {ours}, not both.")
        fields = {_RENAMED.get(name, name): value for name, value in fields.items()}
        check(fields.pop("resumePolicy", "auto"), Literal["auto"], "resumePolicy")
        source = fields.pop("resumeFromRunId", None)
        replies = fields.pop("checkpointReplies", None)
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
        """Carry out an operation of the table, with the user's approval and a process for its run where needed."""
        match operation.name:
            case "wait":
                await self._gates.wait(request["run_id"], request["timeout"])
                return await self._runtime.status(request["run_id"], summary=request.get("summary", False))
            case "resume":
                return await self._handover.resume(**request)
            case "fork":
                await self._check_replies(request)
            case "answer":
                question = await self._runtime.find_question(request["run_id"], request.get("prompt_id"))
                await check_approval(self._runtime, question, request["response"])
                outcome = await self._runtime.answer(question.run_id, request["response"], prompt_id=question.prompt_id)
                return attrs.evolve(outcome, next_step=None)  # The server wakes the run itself.
        launches_run = any(each.name == "queue" for each in operation.parameters)
        if launches_run and not request.get("dry_run"):
            return await self._launch(functools.partial(operation, self._runtime), request)
        return await operation(self._runtime, **request)

    async def _check_replies(self, request: dict[str, Any]) -> None:
        """Have the user approve each yes among the answers that a fork is to be given."""
        replies = request.get("replies")
        if not (replies and caller().can_elicit):
            return
        questions = await self._runtime.get_questions(request["run_id"])
        for index, question in questions.items():
            if index in replies:
                await check_approval(self._runtime, question, replies[index])

    async def _launch(self, launch: Callable[..., Awaitable[RunView]], request: dict[str, Any]) -> RunView:
        """Put a new run in the journal and, unless it is to be queued, start a process for it."""
        # A cancelled call must not leave a run that is in the journal with nobody to start it.
        with trio.CancelScope(shield=True):
            admitted = await launch(**request | {"queue": True})
            if not request.get("queue"):
                await self._handover.wake(admitted.run_id)
        current = await self._runtime.get_run(admitted.run_id)
        return attrs.evolve(admitted, **attrs.asdict(current, recurse=False))  # A fork's reply has more fields.


@contextlib.asynccontextmanager
async def open_server(runtime: Runtime, detach: Detach) -> AsyncIterator[ToolServer]:
    """Yield a server with the one tool, for any transport. Forms that are still open at the end are withdrawn."""
    async with trio.open_nursery() as nursery:
        yield ToolServer([ServedTool(runtime.acting_as("agent:mcp"), detach, nursery)], instructions=_INSTRUCTIONS)
        nursery.cancel_scope.cancel()
