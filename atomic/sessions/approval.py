"""A chat's `workflow` tool. What would take its model past the sandbox, a gate or a budget is the user's to approve."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import attrs

from atomic.agent.tools.protocol import Call, Output, Tool, ToolError
from atomic.control.table import OPERATIONS
from atomic.journal.selectors import find_gate, question_of
from atomic.models.protocol import ToolSpec
from atomic.values.errors import AtomicError
from atomic.values.questions import Question
from atomic.values.records import Json, dump
from atomic.values.tool_limits import NO_LIMIT

if TYPE_CHECKING:
    from atomic.control.runtime import Runtime

_ROUTINE = ("run", "resume", "fork", "answer", "steer", "pause", "quit", "cancel", "reload", "send", "chat")
"""Any other operation that changes something needs approval, so a new one is safe by default."""


def _names_a_file(value: Json, suffixes: tuple[str, ...] = (".py", ".toml")) -> bool:
    return isinstance(value, str) and any(part.strip().lower().endswith(suffixes) for part in value.split(":"))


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
        arguments = {name: value for name, value in call.arguments.items() if value is not None}
        self._refuse_own_code(arguments.get("workflow"))
        risk_in_run = await self._risk_in_run(arguments)
        if reason := _risk(arguments) or risk_in_run or await self._risk_in_message(arguments):
            message = f"The agent asks for {dump(arguments).decode()}\n{reason} Allow it?"
            try:
                approved = await self._ask(Question("confirm", message))
            except AtomicError as error:
                raise ToolError(f"This needs the user's approval, and was not done. {error}") from None
            if approved is not True:
                raise ToolError("The user did not approve this. Do not try it another way.")
        return await self._tool(attrs.evolve(call, arguments=arguments))

    def _refuse_own_code(self, file: Json) -> None:
        """Python can run any command, so a model that may write files but not run commands may not have one loaded."""
        limit = self._runtime.caller.tool_limit
        may_write = limit.allows("write") or limit.allows("edit")
        if may_write and not limit.allows("bash") and _names_a_file(file, (".py",)):
            raise ToolError(
                f"This session has no bash tool, so it cannot run {file}, whose code it could have written. "
                "Use an installed workflow, or ask the user to run the file."
            )

    async def _risk_in_message(self, arguments: dict[str, Json]) -> str | None:
        """Instructions to an agent that has more tools would get the model the use of them."""
        limit, run_id = self._runtime.caller.tool_limit, arguments.get("runId")
        instructs = arguments.get("action") in ("steer", "chat", "resume", "task") and {"message", "line"} & {
            *arguments
        }
        if limit == NO_LIMIT or not instructs or not isinstance(run_id, str):
            return None
        state, _ = await self._runtime.host.state_of(run_id)
        if state.created.tool_limit.narrowed_by(limit) == state.created.tool_limit:
            return None
        return "That run's agents may have tools that this session lacks."

    async def _risk_in_run(self, arguments: dict[str, Json]) -> str | None:
        """Pins an answer to the question that was looked at, so that it cannot reach one that opens later."""
        host, action, run_id = self._runtime.host, arguments.get("action"), arguments.get("runId")
        if action not in ("answer", "resume", "fork") or not isinstance(run_id, str):
            return None
        state, owner = await host.state_of(run_id)
        if action == "answer":
            gate = find_gate(state, str(arguments["promptId"]) if "promptId" in arguments else None)
            arguments["promptId"], question = state.node_id(gate), question_of(gate)
            return f"This answers {question.message!r} for you." if question.kind == "confirm" else None
        if (action == "resume" and owner) or not (source := state.created.source):
            return None
        installed = any(str(found.workflow.source) == source for found in host.registry().all())
        if installed:
            return None
        self._refuse_own_code(source)
        return f"This runs {source}, as it is now, outside the sandbox."


def _risk(arguments: dict[str, Json]) -> str | None:
    action, inputs = str(arguments.get("action")), arguments.get("inputs")
    if _names_a_file(arguments.get("workflow")):
        return "The code in that file runs outside the sandbox."
    if isinstance(inputs, dict) and inputs.get("sandbox", True) is not True:
        return "This turns the sandbox off."
    if action != "run" and "budget" in arguments:
        return "This changes the run's budget."
    if arguments.get("replies") or arguments.get("restoreFiles"):
        return "This replaces recorded answers, or files."
    if action in OPERATIONS and OPERATIONS[action].mutates and action not in _ROUTINE:
        return OPERATIONS[action].doc.partition("\n")[0]
    return None
