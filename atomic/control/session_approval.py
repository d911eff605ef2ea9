"""A chat's `workflow` tool. What would take its model past the sandbox, a gate or a budget is the user's to approve."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import attrs

from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.models.protocol import ToolSpec
from atomic.values.errors import AtomicError
from atomic.values.questions import Question
from atomic.values.records import Json, dump

if TYPE_CHECKING:
    from atomic.control.runtime import Runtime

_FILES = (".py", ".toml")


def _names_a_file(value: Json) -> bool:
    return isinstance(value, str) and any(part.strip().lower().endswith(_FILES) for part in value.split(":"))


@attrs.frozen
class ApprovedWorkflows:
    _tool: Tool
    _runtime: "Runtime"
    _ask: Callable[[Question], Awaitable[Json]]
    concurrent: bool = False

    @property
    def spec(self) -> ToolSpec:
        return self._tool.spec

    async def __call__(self, call: Call) -> Output:
        arguments = dict(call.arguments)
        if message := await self._to_approve(arguments):
            try:
                approved = await self._ask(Question("confirm", message, details=arguments))
            except AtomicError as error:
                raise ToolError(f"This needs the user's approval, and was not done. {error}") from None
            if approved is not True:
                raise ToolError("The user did not approve this. Do not try it another way.")
        return await self._tool(attrs.evolve(call, arguments=arguments))

    async def _to_approve(self, arguments: dict[str, Json]) -> str | None:
        action, run = arguments.get("action"), arguments.get("runId")
        if _names_a_file(file := arguments.get("workflow")):
            return f"The agent wants to {action} the workflow file {file}. Its code runs outside the sandbox. Allow it?"
        if run is not None and (budget := arguments.get("budget")) is not None:
            return f"The agent wants to {action} run {run} with the budget {dump(budget).decode()}. Allow it?"
        if action == "delete":
            return f"The agent wants to delete run {run}. Allow it?"
        if action == "answer" and isinstance(run, str):
            return await self._approving(run, arguments)
        return None

    async def _approving(self, run_id: str, arguments: dict[str, Json]) -> str | None:
        """Pins the answer to the question that was looked at, so that it cannot reach one that opens later."""
        from atomic.journal.selectors import find_gate, question_of

        state, _ = await self._runtime.host.state_of(run_id)
        gate = find_gate(state, None if (named := arguments.get("promptId")) is None else str(named))
        arguments["promptId"], question = state.node_id(gate), question_of(gate)
        if question.kind != "confirm":
            return None
        return f"The agent wants to answer {question.message!r} with {_response(arguments)}. Allow it?"


def _response(arguments: Mapping[str, Json]) -> str:
    given = [value for key, value in arguments.items() if key in ("response", "text", "message") and value is not None]
    return dump(given[-1] if given else None).decode()
