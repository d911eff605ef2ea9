"""The turn loop: ask the model, run its tool calls, and repeat until there is an answer.

Each step is decided from the recorded conversation, so a resume runs the same code as a first attempt. The loop knows
no provider and no external agent. It is given a function for each thing that it needs done.
"""

from collections import Counter
from collections.abc import Awaitable, Callable

import attrs
import trio

from atomic.agent.branch import ConversationBranch
from atomic.agent.calls import ToolCalls, arguments_of
from atomic.agent.entries import InputEntry
from atomic.agent.events import TurnEnd
from atomic.agent.message_queue import MessageQueue
from atomic.agent.protocol import AgentOptions, Answer, Prompt
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.repeats import RepeatDetector
from atomic.agent.tools import structured
from atomic.agent.tools.protocol import ToolError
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


@attrs.frozen(kw_only=True)
class _Flaw:
    """A reason why a reply is no answer."""

    code: str
    """The error code with which the stage fails, if the model does not correct it."""
    problem: str
    correction: str
    """What to tell the model, unless its tool results already do."""


_CUT_SHORT = _Flaw(
    code="output_limit",
    problem="The model's reply was cut short by its output limit",
    correction=(
        "The output limit cut your message short, and it was discarded. Give the whole answer again, more briefly."
    ),
)
_REFUSED = _Flaw(
    code="refused",
    problem="The model refused to answer",
    correction="Your last message was not accepted. Try the task again.",
)
_NO_RESULT = _Flaw(
    code="invalid_result",
    problem="The model gave no result that fits the schema",
    correction=f"The task is not finished until you call {structured.NAME} with the result. Call it now.",
)


@attrs.define(kw_only=True)
class TurnLoop:
    """One attempt at one prompt, with its own allowance of turns and corrections."""

    options: AgentOptions
    prompt: Prompt
    result: structured.StructuredOutput | None
    """The tool through which the model hands in its result, if the prompt has a schema."""
    recorder: ConversationRecorder
    queue: MessageQueue
    calls: ToolCalls
    next_reply: Callable[[str], Awaitable[AssistantMessage]]
    """Gets the model's next reply and records it. It is given the name of a tool that must be called, or `auto`."""
    after_turn: Callable[[TurnEnd], Awaitable[None]]
    """Tells watchers and hooks that a turn has ended."""
    wait_for_subagents: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
    """Returns when there is a message, or when no background work is left that would send one."""
    before_stopping: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint
    """Is called with the full answer in place. It may queue messages, which keep the agent going."""
    _turns: int = attrs.field(default=0, init=False)
    _flaws: Counter[_Flaw] = attrs.field(factory=Counter, init=False)

    @property
    def _branch(self) -> ConversationBranch:
        return self.recorder.conversation.branch

    async def run(self, *, resumed: bool) -> Answer:
        """Take turns until the prompt is answered and no message is waiting.

        Raises `StageFailed` when the turns or the corrections are used up, and `Blocked` when the model keeps
        repeating itself.
        """
        repeats = RepeatDetector(self.options.name, self.recorder)
        await self.calls.finish_interrupted()
        if resumed and self.queue.steering and not answer_in(self._branch, self.result):
            await self._tell_model(INTERRUPTED)  # Without this, the model would answer only the message.

        while True:
            # Judge the latest reply.
            flaw = None
            answer = answer_in(self._branch, self.result)
            if answer:
                if await self._may_stop():
                    return answer
                self._flaws.clear()
            elif not self._replied_only_to_message():
                flaw = self._flaw_in_reply()
            if flaw:
                self._count(flaw)
            if self._turns == self.options.max_turns:
                raise StageFailed(f"{self.options.name} did not finish within max_turns={self._turns}.", "max_turns")

            # Add what the model must read next.
            if flaw and not self._branch.results:
                await self._tell_model(flaw.correction)
            await self.queue.take(follow_up=answer is not None)
            await self._return_to_task()
            if answer and self._branch.reply:  # Nothing was added, because the messages were withdrawn.
                continue

            await self._take_turn(structured.NAME if flaw is _NO_RESULT else "auto")
            warning = await repeats.check()
            if warning:
                await self._tell_model(warning)

    async def _take_turn(self, tool_choice: str) -> None:
        self._turns += 1
        reply = await self.next_reply(tool_choice)
        if reply.stop != "length":
            del self._flaws[_CUT_SHORT]
        await self.calls.run()
        await self.after_turn(TurnEnd(reply, tuple(self._branch.results)))

    async def _tell_model(self, note: str, *, returns_to_task: bool = False) -> None:
        await self.recorder.record(InputEntry(note, origin="note", returns_to_task=returns_to_task))

    async def _may_stop(self) -> bool:
        """Tell whether the answer that the conversation ends with is the prompt's result."""
        if not self.queue:
            await self.wait_for_subagents()
        if self.queue or self._replied_only_to_message():
            return False
        await self.before_stopping()
        return not self.queue

    def _is_diverted(self) -> bool:
        """Tell whether a message may have drawn the model away from a task whose answer somebody will read."""
        if self.options.answer_is_result:
            return self._branch.diverted
        return self.prompt.answer_is_awaited and self._branch.diverted_by_others

    def _replied_only_to_message(self) -> bool:
        """Tell whether the model has stopped with words that may answer only a message, such as "Noted."

        A result that fits a schema is always meant for the task, so it never counts.
        """
        reply = self._branch.reply
        if reply is None or reply.tool_calls or reply.stop in ("length", "refusal"):
            return False
        if self.result and answer_in(self._branch, self.result):
            return False
        return self._is_diverted()

    async def _return_to_task(self) -> None:
        """Send the model back to its task, once for any number of messages.

        Messages that come before its first reply have interrupted nothing, so their note needs no turn of its own.
        """
        if self._replied_only_to_message():
            await self._tell_model(RETURN_TO_TASK, returns_to_task=True)
        elif self._is_diverted() and not self._branch.has_replied:
            await self._tell_model(BEGIN_TASK, returns_to_task=True)

    def _flaw_in_reply(self) -> _Flaw | None:
        """Return what is wrong with a reply that is no answer, or `None` if the model is simply still at work."""
        reply = self._branch.reply
        if reply is None:
            return None
        if reply.stop == "length":
            return _CUT_SHORT
        if reply.stop == "refusal":
            return _REFUSED
        if self.result is not None:
            tools = [result.name for result in self._branch.results]
            if not tools or structured.NAME in tools:
                return _NO_RESULT
        return None

    def _count(self, flaw: _Flaw) -> None:
        """Count a flaw, and raise `StageFailed` once its corrections are used up. A refusal gets none."""
        if self._turns > 0:  # Otherwise the flaw is an earlier attempt's.
            self._flaws[flaw] += 1
        allowed = 0 if flaw is _REFUSED else limits.ANSWER_CORRECTIONS
        if self._flaws[flaw] <= allowed:
            return
        problem = flaw.problem
        if flaw is not _REFUSED:
            problem += f", after {allowed} corrections"
        last_words = ""
        if self._branch.results:
            last_words = self._branch.results[-1].text
        elif self._branch.reply:
            last_words = self._branch.reply.text
        raise StageFailed(f"{self.options.name}: {problem}.\n{last_words[-1000:]}".strip(), flaw.code)


def answer_in(branch: ConversationBranch, result: structured.StructuredOutput | None) -> Answer | None:
    """Return the answer that the branch ends with, if any. With `result`, it must fit that schema."""
    reply = branch.reply
    if reply is None or branch.open_calls or reply.stop in ("length", "refusal"):
        return None
    if result is None:
        if branch.results:
            return None
        return Answer(reply.text, None, reply.model)
    if branch.prompt and branch.prompt.result_in_text and not reply.tool_calls:
        try:
            value = result.value_in_text(reply.text)
        except InvalidInput:
            return None
        return Answer(dump(value).decode(), value, reply.model)
    for call, outcome in reversed(list(zip(reply.tool_calls, branch.results, strict=False))):
        if call.name == structured.NAME and not outcome.is_error:
            try:
                value = result.value(arguments_of(call))
            except (InvalidInput, ToolError):  # It was accepted under a schema that has since been edited.
                return None
            return Answer(dump(value).decode(), value, reply.model)
    return None
