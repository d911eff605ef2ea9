"""Puts a run's questions to the client's user. Only a form that they fill in and accept is an answer."""

import contextlib
from collections.abc import Mapping

import trio

from atomic.agent.mcp.server import Caller, caller
from atomic.control.operations.inspection import when_stopped
from atomic.control.reading import FoundRun, look_at
from atomic.control.runtime import Runtime
from atomic.control.tool import bounded
from atomic.control.views import PendingInput, RunView, pending_input
from atomic.journal.selectors import open_gates, question_of
from atomic.journal.state import RunState
from atomic.serve.mcp.handover import Handover
from atomic.values.errors import AtomicError
from atomic.values.records import Json, dump
from atomic.values.secrets import hide_keys
from atomic.values.terminal import printable

_GLANCE = 1.0
"""Seconds between looks for a question in a run whose other branches are at work."""
_PATIENCE = 3600.0
"""Seconds that a form stays good for. Its client may have gone, so the question can then be put again."""


class NotApproved(AtomicError):
    """The client's model said yes to a question, and its user did not."""

    code = "not_approved"


def _field(question: PendingInput) -> Json:
    """`None` for a kind of question that no flat form can hold."""
    match question.kind:
        case "confirm":
            return {"type": "boolean", "title": "Yes"}
        case "select":
            return {"type": "string", "title": "Answer", "enum": list(question.choices or ())}
        case "input" | "editor":
            return {"type": "string", "title": "Answer"} | ({"default": question.initial} if question.initial else {})
    return None


async def _elicit(client: Caller, workflow: str, question: PendingInput) -> Json:
    lines = [f"{workflow} (run {question.run_id[:8]}) asks: {question.message}"]
    if details := bounded(question.details):
        lines.append(details if isinstance(details, str) else dump(details).decode())
    form = {"type": "object", "properties": {"answer": _field(question)}, "required": ["answer"]}
    answer = (await client.elicit(printable(hide_keys("\n\n".join(lines))), form) or {}).get("answer")
    return answer if isinstance(answer, bool if question.kind == "confirm" else str) else None


async def check_approvals(state: RunState, replies: Mapping[int, Json]) -> None:
    """Where the user can be asked, a yes from the model counts only with theirs. `replies` is by step index."""
    for gate in state.nodes if caller().can_elicit else ():
        if gate.index in replies and gate.start.kind == "gate" and "question" in gate.details:
            question = question_of(gate)
            approves = question.kind == "confirm" and question.accept(replies[gate.index])
            if approves and await _elicit(caller(), state.created.name, pending_input(state, gate)) is not True:
                raise NotApproved(f"The user did not say yes to {question.message!r}. Do not try it another way.")


class Gates:
    """A form outlasts the call that opened it, since people take longer than an `await`. Each is shown once."""

    def __init__(self, runtime: Runtime, handover: Handover, nursery: trio.Nursery) -> None:
        self._runtime, self._handover, self._nursery = runtime.acting_as("user:mcp"), handover, nursery
        self._declined: dict[tuple[str, str], bool] = {}
        """By run and prompt, for each question that has been put."""
        self._answered: set[str] = set()
        """The runs whose answer is on its way."""

    def is_asking(self, run: RunView) -> bool:
        return any(self._declined.get((run.run_id, each.prompt_id)) is False for each in run.awaiting_input)

    async def wait(self, run_id: str, timeout: float) -> FoundRun:
        """As the `wait` operation, which here goes on through the questions that the user is answering."""
        runtime = self._runtime
        if not (timeout > 0 and caller().can_elicit):
            return await self._look_after(run_id, timeout)
        with trio.move_on_after(timeout):
            while True:
                began, answered = trio.current_time(), set(self._answered)
                found = await self._look_after(run_id, _GLANCE)
                self._put(run := runtime.host.view(*found, nodes=False))
                at_work = run.run_id in answered | self._answered or trio.current_time() >= began + _GLANCE
                at_work |= run.status == "running"
                if run.ended_at or not (at_work or (run.status == "waiting" and self.is_asking(run))):
                    return found
                await trio.sleep(0.1)
        return await look_at(runtime.host, run_id)

    async def _look_after(self, run_id: str, timeout: float) -> FoundRun:
        return await when_stopped(self._runtime.host, run_id, timeout) or await look_at(self._runtime.host, run_id)

    def _put(self, run: RunView) -> None:
        for question in run.awaiting_input if run.status in ("running", "waiting") else ():
            if _field(question) and (key := (run.run_id, question.prompt_id)) not in self._declined:
                self._declined[key] = False
                self._nursery.start_soon(self._ask, caller(), run.name, question)

    async def _withdraw_when_closed(self, question: PendingInput, form: trio.CancelScope) -> None:
        with contextlib.suppress(AtomicError):  # The run has been deleted.
            while True:
                await trio.sleep(_GLANCE)
                state, _ = await look_at(self._runtime.host, question.run_id)
                if all(state.node_id(gate) != question.prompt_id for gate in open_gates(state)):
                    break
        form.cancel()

    async def _ask(self, client: Caller, workflow: str, question: PendingInput) -> None:
        key = run_id, prompt_id = question.run_id, question.prompt_id
        answer = None
        with trio.move_on_after(_PATIENCE) as silence:
            async with trio.open_nursery() as form:
                form.start_soon(self._withdraw_when_closed, question, form.cancel_scope)
                answer = await _elicit(client, workflow, question)
                form.cancel_scope.cancel()
        try:
            if answer is not None:
                self._answered.add(run_id)
                async with self._handover.waking():
                    await self._runtime.answer(run_id, answer, prompt_id=prompt_id)
        except AtomicError as error:
            self._runtime.host.services.diagnose(run_id, str(error))
            answer = None
        self._answered.discard(run_id)
        self._declined[key] = answer is None
        if silence.cancelled_caught:
            del self._declined[key]
