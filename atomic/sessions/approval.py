"""What a chat's model may do only with the user's approval.

That is whatever would take it past the sandbox, a gate, a budget, or the tools that its session was given.
"""

from collections.abc import Awaitable, Callable

import attrs

from atomic.agent.tools.protocol import Call, Output, ToolError
from atomic.control.host import Host
from atomic.control.operations.messaging import intercom_of
from atomic.control.table import OPERATIONS
from atomic.control.tool import WorkflowTool
from atomic.journal.selectors import find_gate, question_of
from atomic.models.protocol import ToolSpec
from atomic.values.errors import AtomicError
from atomic.values.questions import APPROVALS, Question
from atomic.values.records import Json, dump
from atomic.values.tool_limits import NO_LIMIT, ToolLimit

Arguments = dict[str, Json]

_ROUTINE = ("run", "resume", "fork", "answer", "steer", "pause", "quit", "cancel", "reload", "send", "chat")
"""Any other operation that changes something needs approval, so a new one is safe by default."""
_HAS_MORE_TOOLS = "That run's agents may have tools that this session lacks."


class NotApproved(AtomicError):
    """The user refused something that the model asked for, or could not be asked."""

    code = "not_approved"


@attrs.frozen
class Approvals:
    """Decides which of the model's requests need the user's approval, and asks for it."""

    _host: Host
    _limit: ToolLimit
    """The tools that the session has."""
    _ask: Callable[[Question], Awaitable[Json]]

    async def approve_action(self, arguments: Arguments) -> Arguments:
        """Return the arguments with which to call the `workflow` tool. Raises `NotApproved`."""
        self._refuse_own_code(arguments.get("workflow"))
        arguments, risk_in_answer = await self._pin_answer(arguments)
        risk_in_code = await self._risk_in_recorded_code(arguments)
        risk = _risk_in_arguments(arguments) or risk_in_answer or risk_in_code or await self._risk_in_message(arguments)
        if risk:
            await self._confirm(f"The agent asks for {dump(arguments).decode()}\n{risk} Allow it?")
        return arguments

    async def approve_message_to(self, run_id: str) -> None:
        """Return once an Intercom message of the model's may reach this run. Raises `NotApproved`."""
        if await self._has_more_tools(run_id):
            await self._confirm(f"The agent asks to send a message to run {run_id[:8]}.\n{_HAS_MORE_TOOLS} Allow it?")

    async def _confirm(self, message: str) -> None:
        try:
            approved = await self._ask(Question("confirm", message))
        except AtomicError as error:
            raise NotApproved(f"This needs the user's approval, and was not done. {error}") from None
        if approved is not True:
            raise NotApproved("The user did not approve this. Do not try it another way.")

    @property
    def _may_write_but_not_run(self) -> bool:
        return (self._limit.allows("write") or self._limit.allows("edit")) and not self._limit.allows("bash")

    def _refuse_own_code(self, file: Json) -> None:
        """Python can run any command, so a model that may write files but not run commands may not have one loaded.

        It cannot have its code loaded by a workflow's name either, since it may not write in `workflow_places`.
        """
        if self._may_write_but_not_run and _names_a_file(file, (".py",)):
            raise NotApproved(
                f"This session has no bash tool, so it cannot run {file}, whose code it could have written. "
                "Use an installed workflow, or ask the user to run the file."
            )

    async def _pin_answer(self, arguments: Arguments) -> tuple[Arguments, str | None]:
        """Return the arguments of an `answer` with the id of its question, and the risk in answering that.

        With the id, the answer cannot reach a question that opens while the user decides.
        """
        run_id = arguments.get("runId")
        if arguments.get("action") != "answer" or not isinstance(run_id, str):
            return arguments, None
        state, _ = await self._host.state_of(run_id)
        gate = find_gate(state, str(arguments["promptId"]) if "promptId" in arguments else None)
        question = question_of(gate)
        risk = f"This answers {question.message!r} for you." if question.kind in APPROVALS else None
        return arguments | {"promptId": state.node_id(gate)}, risk

    async def _risk_in_recorded_code(self, arguments: Arguments) -> str | None:
        """Return the risk in a resume, a fork or a check, which load the run's file again as it is now."""
        action = arguments.get("action")
        run_id = arguments.get("runId")
        if action == "check":
            if self._may_write_but_not_run:
                raise NotApproved(
                    "This session has no bash tool, so it cannot load workflows that it could have edited."
                )
            return "This runs the workflow of each unfinished run, as it is now, outside the sandbox."
        if action not in ("resume", "fork") or not isinstance(run_id, str):
            return None
        state, owner = await self._host.state_of(run_id)
        source = state.created.source
        wants_todays_code = arguments.get("latest") or arguments.get("accept")
        is_loaded_already = action == "resume" and owner is not None and not wants_todays_code
        if not source or is_loaded_already:
            return None
        if any(str(found.workflow.source) == source for found in self._host.registry().all()):
            return None
        self._refuse_own_code(source)
        return f"This runs {source}, as it is now, outside the sandbox."

    async def _risk_in_message(self, arguments: Arguments) -> str | None:
        """Return the risk in words for an agent with more tools, through which the model would have the use of them."""
        if self._limit == NO_LIMIT:
            return None
        for run_id in await self._runs_instructed(arguments):
            if await self._has_more_tools(run_id):
                return _HAS_MORE_TOOLS
        return None

    async def _runs_instructed(self, arguments: Arguments) -> list[str]:
        """Return the runs whose agents would read the model's own words."""
        action = arguments.get("action")
        address = arguments.get("to")
        if action == "send" and isinstance(address, str):
            return await intercom_of(self._host).runs_reached(address)
        run_id = arguments.get("runId")
        has_words = "message" in arguments or "line" in arguments
        instructs = action == "answer" or (action in ("steer", "chat", "resume", "task") and has_words)
        return [run_id] if instructs and isinstance(run_id, str) else []

    async def _has_more_tools(self, run_id: str) -> bool:
        if self._limit == NO_LIMIT:
            return False
        state, _ = await self._host.state_of(run_id)
        its_limit = state.created.tool_limit
        return its_limit.narrowed_by(self._limit) != its_limit


@attrs.frozen
class ApprovedWorkflows:
    """A chat's `workflow` tool, which does only what `Approvals` allows."""

    _tool: WorkflowTool
    _approvals: Approvals
    concurrent: bool = False

    @property
    def spec(self) -> ToolSpec:
        return self._tool.spec

    async def __call__(self, call: Call) -> Output:
        given = {name: value for name, value in self._tool.with_types(call.arguments).items() if value is not None}
        try:
            arguments = await self._approvals.approve_action(given)
        except NotApproved as refusal:
            raise ToolError(str(refusal)) from None
        return await self._tool(attrs.evolve(call, arguments=arguments))


def _names_a_file(workflow: Json, suffixes: tuple[str, ...]) -> bool:
    """Tell whether a workflow is named by a file with one of these suffixes, as in `flow.py` or `flow.py:name`."""
    return isinstance(workflow, str) and any(part.strip().lower().endswith(suffixes) for part in workflow.split(":"))


def _risk_in_arguments(arguments: Arguments) -> str | None:
    """Return the risk that can be seen without reading a run."""
    action = str(arguments.get("action"))
    inputs = arguments.get("inputs")
    if _names_a_file(arguments.get("workflow"), (".py", ".toml")):
        return "The code in that file runs outside the sandbox."
    if isinstance(inputs, dict) and inputs.get("sandbox", True) is not True:
        return "This turns the sandbox off."
    if action != "run" and "budget" in arguments:
        return "This changes the run's budget."
    if arguments.get("stored"):
        return "This keeps the run on old code, even if today's would do."
    if arguments.get("accept"):
        return "This gives recorded results to code that asked for something else."
    if arguments.get("replies") or arguments.get("restoreFiles"):
        return "This replaces recorded answers, or files."
    if action in OPERATIONS and OPERATIONS[action].mutates and action not in _ROUTINE:
        return OPERATIONS[action].doc.partition("\n")[0]
    return None
