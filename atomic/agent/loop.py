"""The turn loop. It decides each step from the recorded conversation, so a resume is the same code as a first run."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

import attrs
import trio

from atomic.agent.branch import ConversationBranch
from atomic.agent.calls import Calls, arguments_of
from atomic.agent.desk import Desk
from atomic.agent.entries import Input
from atomic.agent.events import TurnEnd
from atomic.agent.protocol import Answer
from atomic.agent.repeats import Repeats
from atomic.agent.tools import structured
from atomic.agent.tools.protocol import Tool, ToolError
from atomic.values import limits
from atomic.values.errors import InvalidInput, StageFailed
from atomic.values.messages import AssistantMessage
from atomic.values.records import dump

INTERRUPTED = "Your work was interrupted. Take the next message into account, then finish the task as it now stands."
RETURN_TO_TASK = (
    "Now return to your task, with any changes that the messages since then have asked for. Finish what is left, and "
    "do not redo what is done. Then give your full final answer, even if you gave it before: only that answer is "
    "passed on, so it must stand on its own."
)
BEGIN_TASK = (
    "Now do your task, taking the messages after it into account. Only your final answer is passed on, so it must be "
    "the full answer to the task."
)


class Replies(Protocol):
    async def next(self, tools: Mapping[str, Tool], tool_choice: str) -> AssistantMessage:
        """Asks for the next reply, and records it."""


@attrs.frozen
class Fault:
    """Why a reply is no answer, and what to tell the model if its tool results do not."""

    code: str
    problem: str
    note: str


_CUT = Fault(
    "output_limit",
    "The model's reply was cut short by its output limit",
    "The output limit cut your message short, and it was discarded. Give the whole answer again, more briefly.",
)
_REFUSED = Fault("refused", "The model refused to answer", "Your last message was not accepted. Try the task again.")
_NO_RESULT = Fault(
    "invalid_result",
    "The model gave no result that fits the schema",
    f"The task is not finished until you call {structured.NAME} with the result. Call it now.",
)


def answer_in(branch: ConversationBranch, result: structured.StructuredOutput | None) -> Answer | None:
    """The answer that the branch ends with, if any."""
    reply = branch.reply
    if reply is None or branch.open_calls or reply.stop in ("length", "refusal"):
        return None
    if result is None:
        return None if branch.results else Answer(reply.text, None, reply.model)
    for call, outcome in reversed(list(zip(reply.tool_calls, branch.results, strict=False))):
        if call.name == structured.NAME and not outcome.is_error:
            try:
                value = result.value(arguments_of(call))
            except (InvalidInput, ToolError):  # It was accepted under a schema that has since been edited.
                return None
            return Answer(dump(value).decode(), value, reply.model)
    return None


def _fault_in(branch: ConversationBranch, structured_result: bool) -> Fault | None:
    if branch.reply is None:
        return None
    if branch.reply.stop in ("length", "refusal"):
        return _CUT if branch.reply.stop == "length" else _REFUSED
    if structured_result and (not branch.results or any(each.name == structured.NAME for each in branch.results)):
        return _NO_RESULT
    return None


@attrs.define
class Loop:
    """One attempt at one prompt, with its own allowance of turns and corrections."""

    desk: Desk
    requests: Replies
    tools: Mapping[str, Tool]
    result: structured.StructuredOutput | None
    wait_for_reports: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
    """Returns when there is a message, or when no background work is left that would send one."""
    before_stopping: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
    """Is called with the full answer in place. It may queue messages, which keep the agent going."""
    _turns: int = 0
    _faults: Counter[Fault] = attrs.Factory(Counter)

    async def run(self, *, resumed: bool) -> Answer:
        desk, calls, repeats = self.desk, Calls(self.desk, self.tools), Repeats(self.desk)
        await calls.run(interrupted=True)
        if resumed and desk.inbox.steering and not answer_in(desk.branch, self.result):
            await desk.record(Input(INTERRUPTED, origin="note"))  # Or the model would answer only the message.
        while True:
            fault = None
            answer = answer_in(desk.branch, self.result)
            if answer:
                if await self._may_stop():
                    return answer
                self._faults.clear()
            elif not self._replied_to_message():
                fault = _fault_in(desk.branch, self.result is not None)
            if fault:
                self._count(fault)
            if self._turns == desk.options.max_turns:
                raise StageFailed(f"{desk.options.name} did not finish within max_turns={self._turns}.", "max_turns")
            if fault and not desk.branch.results:
                await desk.record(Input(fault.note, origin="note"))
            await desk.inbox.take(follow_up=answer is not None)
            await self._return_to_task()
            if answer and desk.branch.reply:  # The messages were withdrawn.
                continue
            self._turns += 1
            reply = await self.requests.next(self.tools, structured.NAME if fault is _NO_RESULT else "auto")
            if reply.stop != "length":
                del self._faults[_CUT]
            await calls.run()
            ended = TurnEnd(reply, tuple(desk.branch.results))
            desk.host.show(ended)
            await desk.notify(ended.tag, ended)
            if warning := await repeats.check():
                await desk.record(Input(warning, origin="note"))

    async def _may_stop(self) -> bool:
        """Tell whether the answer that the conversation ends with is the prompt's result."""
        if not self.desk.inbox:
            await self.wait_for_reports()
        if self.desk.inbox or self._replied_to_message():
            return False
        await self.before_stopping()
        return not self.desk.inbox

    def _is_diverted(self) -> bool:
        return self.desk.options.answer_is_result and self.desk.branch.diverted

    def _replied_to_message(self) -> bool:
        """Tell whether the model has stopped with words that may answer only a message, such as "Noted."

        A result that fits a schema is always meant for the task, so it never counts.
        """
        reply = self.desk.branch.reply
        if reply is None or reply.tool_calls or reply.stop in ("length", "refusal"):
            return False
        return self._is_diverted()

    async def _return_to_task(self) -> None:
        """Send the model back to its task, once for any number of messages.

        Messages that come before its first reply have interrupted nothing, so their note needs no turn of its own.
        """
        if self._replied_to_message():
            await self.desk.record(Input(RETURN_TO_TASK, origin="note", returns_to_task=True))
        elif self._is_diverted() and not self.desk.branch.has_replied:
            await self.desk.record(Input(BEGIN_TASK, origin="note", returns_to_task=True))

    def _count(self, fault: Fault) -> None:
        """Raises once the corrections are used up. A fault from an earlier attempt is free."""
        branch = self.desk.branch
        self._faults[fault] += self._turns > 0
        if self._faults[fault] > (0 if fault is _REFUSED else limits.ANSWER_CORRECTIONS):
            tries = "" if fault is _REFUSED else f", after {limits.ANSWER_CORRECTIONS} corrections"
            last = branch.results[-1].text if branch.results else branch.reply.text if branch.reply else ""
            raise StageFailed(f"{self.desk.options.name}: {fault.problem}{tries}.\n{last[-1000:]}".strip(), fault.code)
