"""Puts a run's questions to the client's user. Only a form that they fill in and accept is an answer."""

import contextlib
from typing import Literal

import trio

from atomic.actors.core import Watched, unwrapped
from atomic.agent.mcp.server import McpClient, caller
from atomic.control.runtime import Runtime
from atomic.control.tool import bounded
from atomic.control.views import PendingInput, RunView
from atomic.serve.mcp.handover import Handover
from atomic.values.errors import AtomicError
from atomic.values.questions import APPROVALS, Question
from atomic.values.records import Json, dump
from atomic.values.secrets import hide_keys
from atomic.values.terminal import printable

_FORM_SECONDS = 3600.0
"""How long a form stays good for. Its client may have gone, so the question can then be put again."""


class NotConfirmed(AtomicError):
    """The client's model said yes to a question, and its user did not."""

    code = "not_approved"


def _form_field(question: PendingInput) -> Json:
    """Return the schema of the field for the answer, or `None` for a kind of question that no flat form can hold."""
    match question.kind:
        case "confirm":
            return {"type": "boolean", "title": "Yes"}
        case "review":
            return {"type": "string", "title": "Yes, no, or what to change"}
        case "select":
            return {"type": "string", "title": "Answer", "enum": list(question.choices or ())}
        case "input" | "editor" if question.initial:
            return {"type": "string", "title": "Answer", "default": question.initial}
        case "input" | "editor":
            return {"type": "string", "title": "Answer"}
    return None


async def _elicit(client: McpClient, workflow: str, question: PendingInput) -> Json:
    """Show the user a form, and return their answer, or `None` if they gave none."""
    lines = [f"{workflow} (run {question.run_id[:8]}) asks: {question.message}"]
    if details := bounded(question.details):
        lines.append(details if isinstance(details, str) else dump(details).decode())
    form = {"type": "object", "properties": {"answer": _form_field(question)}, "required": ["answer"]}
    filled_in = await client.elicit(printable(hide_keys("\n\n".join(lines))), form)
    answer = filled_in.get("answer") if filled_in else None
    expected = bool if question.kind == "confirm" else str
    return answer if isinstance(answer, expected) else None


def _is_yes(question: PendingInput, reply: Json) -> bool:
    return Question(question.kind, question.message).accept(reply) is True


async def check_approval(runtime: Runtime, question: PendingInput, reply: Json) -> None:
    """Raise `NotConfirmed` if the model says yes and the user, where they can be asked, does not say yes too."""
    if not caller().can_elicit or question.kind not in APPROVALS or not _is_yes(question, reply):
        return
    workflow = (await runtime.get_standing(question.run_id)).name
    answer = await _elicit(caller(), workflow, question)
    if not (answer and _is_yes(question, answer)):
        raise NotConfirmed(f"The user did not say yes to {question.message!r}. Do not try it another way.")


class GateForms:
    """Shows each question's form once. A form outlasts the call that opened it, since people take longer than that."""

    def __init__(self, runtime: Runtime, handover: Handover, nursery: trio.Nursery) -> None:
        self._runtime = runtime.acting_as("user:mcp")
        self._handover = handover
        self._nursery = nursery
        self._forms: dict[tuple[str, str], Literal["shown", "declined"]] = {}
        """What became of each question that has been put, by the ids of its run and its prompt."""
        self._being_answered: set[str] = set()
        """The runs whose answer is on its way."""
        self._change_count = Watched(0)
        """Goes up whenever a form has been dealt with, or a run that is awaited has changed."""

    def is_asking(self, run: RunView) -> bool:
        """Return whether the user has a form for one of the run's open questions."""
        return any(self._forms.get((run.run_id, each.prompt_id)) == "shown" for each in run.awaiting_input)

    async def wait(self, run_id: str, timeout: float) -> None:
        """Wait as the operation `wait` does, but go on through the questions that the user is answering."""
        if timeout <= 0 or not caller().can_elicit:
            await self._runtime.wait(run_id, timeout=timeout, summary=True)
            return
        with trio.move_on_after(timeout), unwrapped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._follow, run_id)
                await self._wait_until_held_up(run_id)
                nursery.cancel_scope.cancel()

    async def _follow(self, run_id: str) -> None:
        """Show the form of each question as it opens, even while the run's other branches are at work."""
        with contextlib.suppress(AtomicError):  # The wait itself reports a run that has gone.
            async with self._runtime.observe(run_id, brief=True) as frames:
                async for frame in frames:
                    self._show_new_forms(frame.runs[0])
                    self._note_change()

    async def _wait_until_held_up(self, run_id: str) -> None:
        """Wait until the run has ended, or needs something other than the answer to an open form."""
        while True:
            count_before = self._change_count.value
            was_being_answered = set(self._being_answered)
            run = await self._runtime.wait(run_id, summary=True)
            self._show_new_forms(run)
            if run.ended_at:
                return
            has_answer = run.run_id in was_being_answered or run.run_id in self._being_answered
            has_form = run.status == "waiting" and self.is_asking(run)
            if not (has_answer or has_form or run.status == "running"):
                return
            if self._change_count.value == count_before:
                await self._change_count.changed()

    def _note_change(self) -> None:
        self._change_count.set(self._change_count.value + 1)

    def _show_new_forms(self, run: RunView) -> None:
        if run.status not in ("running", "waiting"):
            return
        for question in run.awaiting_input:
            key = (run.run_id, question.prompt_id)
            if _form_field(question) and key not in self._forms:
                self._forms[key] = "shown"
                self._nursery.start_soon(self._ask, caller(), run.name, question)

    async def _withdraw_when_closed(self, question: PendingInput, form: trio.CancelScope) -> None:
        with contextlib.suppress(AtomicError):  # The run has been deleted.
            async with self._runtime.observe(question.run_id, brief=True) as frames:
                async for frame in frames:
                    if all(each.prompt_id != question.prompt_id for each in frame.runs[0].awaiting_input):
                        break
        form.cancel()

    async def _ask(self, client: McpClient, workflow: str, question: PendingInput) -> None:
        key = (question.run_id, question.prompt_id)
        answer = None
        with trio.move_on_after(_FORM_SECONDS) as expiry:
            async with trio.open_nursery() as form:
                form.start_soon(self._withdraw_when_closed, question, form.cancel_scope)
                answer = await _elicit(client, workflow, question)
                form.cancel_scope.cancel()
        was_taken = answer is not None and await self._give_answer(question, answer)
        if expiry.cancelled_caught:
            del self._forms[key]
        elif not was_taken:
            self._forms[key] = "declined"
        self._note_change()

    async def _give_answer(self, question: PendingInput, answer: Json) -> bool:
        """Record the user's answer, see that the run has a process, and return whether both worked."""
        self._being_answered.add(question.run_id)
        try:
            async with self._handover.waking():
                await self._runtime.answer(question.run_id, answer, prompt_id=question.prompt_id)
        except AtomicError as error:
            self._runtime.diagnose(question.run_id, str(error))
            return False
        finally:
            self._being_answered.discard(question.run_id)
        return True
