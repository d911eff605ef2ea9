"""An external agent's turns, which the turn loop asks for where it would otherwise make a model request.

One turn is one prompt request of the protocol. Within it the agent asks its model many times, and runs its own tools.
"""

import contextlib
import math
import uuid
from collections.abc import Mapping
from typing import Literal

import attrs
import trio

from atomic.agent.entries import InputEntry
from atomic.agent.events import TurnStart
from atomic.agent.external import prompt_content
from atomic.agent.external.permissions import Permissions
from atomic.agent.external.program import failure
from atomic.agent.external.session import AcpSession, PermissionRequest, TurnEnded, TurnEvent
from atomic.agent.external.session_keeper import SessionKeeper
from atomic.agent.external.stage_tools import ServedTools
from atomic.agent.external.turn_recorder import TurnRecorder
from atomic.agent.external.vendors.base import Vendor
from atomic.agent.loop import INTERRUPTED
from atomic.agent.message_queue import MessageQueue
from atomic.agent.protocol import AgentOptions, AgentOwner
from atomic.agent.recorder import ConversationRecorder
from atomic.agent.repeats import RepeatDetector
from atomic.agent.tools import structured
from atomic.values import limits
from atomic.values.errors import AtomicError, StageFailed
from atomic.values.messages import AssistantMessage, Text, ToolCall, ToolResult
from atomic.values.records import Json, dump

_STOP_SECONDS = 3.0
"""How long an agent gets to end its turn and report its usage, before it is killed."""
_FETCH_TOTALS_SECONDS = 20.0
"""The least time between two requests for an agent's totals within a turn, since each may start a process."""
_LONG_CALL_SECONDS = 5.0
"""An agent's own tools do not say when they wait, so a call that succeeds after this long counts as waiting."""
_GO_ON_AFTER_REFUSAL = "That request was refused. Go on with the task without it."
_HAND_IN_RESULT = f"When the work is done, hand in its result by calling the {structured.NAME} tool. Only that is read."
_STOP_REASONS: Mapping[str, Literal["end", "length", "refusal"]] = {
    "end_turn": "end",
    "max_tokens": "length",
    "refusal": "refusal",
}


@attrs.define
class _Turn:
    """The state of the turn that is under way."""

    session: AcpSession
    recorder: TurnRecorder
    tokens_at_start: float
    """The estimated size of the conversation as the turn began."""
    refused: bool = False
    """Whether its latest request for permission was refused."""
    interrupted: bool = False
    """Whether it was asked to stop, so that it can be given a message or a warning."""
    warning: str | None = None
    """What to tell the agent about its repeated calls, once it has stopped."""
    silence: float = 0
    """The seconds that passed before its latest event."""


@attrs.define(kw_only=True)
class ExternalTurns:
    """The turns of one attempt at one prompt."""

    _vendor: Vendor
    _options: AgentOptions
    _owner: AgentOwner
    _recorder: ConversationRecorder
    _queue: MessageQueue
    _sessions: SessionKeeper
    _stage_tools: ServedTools
    _permissions: Permissions
    _repeats: RepeatDetector
    _resumed: bool
    """Whether the next turn continues work that an earlier attempt left unfinished."""
    _rounds: int = attrs.field(default=0, init=False)
    """How many rounds of tool calls have ended. This is what `max_turns` limits."""
    _totals_fetched_at: float = attrs.field(factory=trio.current_time, init=False)

    async def next_reply(self, _tool_choice: str) -> AssistantMessage:
        """Run the agent until it stops by itself, record all that it did, and return its last message."""
        reminders = 0
        while True:
            turn, content = await self._prepare_turn()
            stop_reason = await self._run_turn(turn, content)
            self._note_what_session_has(turn.session, stop_reason)

            if turn.recorder.error:
                raise failure(self._vendor, turn.recorder.error)
            if self._stage_tools.accepted_result is not None:
                return await self._record_result(turn, self._stage_tools.accepted_result)
            stopped_at_refusal = turn.refused and not turn.recorder.has_text
            if turn.interrupted and stop_reason == "cancelled":
                await self._recorder.record(InputEntry(turn.warning or INTERRUPTED, origin="note"))
            elif stopped_at_refusal and reminders < limits.ANSWER_CORRECTIONS:
                reminders += 1
                await self._recorder.record(InputEntry(_GO_ON_AFTER_REFUSAL, origin="note"))
            elif stop_reason in _STOP_REASONS and not stopped_at_refusal:
                parts = turn.recorder.final_parts()
                reply = AssistantMessage(parts, turn.session.model, stop=_STOP_REASONS[stop_reason])
                await self._recorder.record(reply)
                return reply
            else:
                why = "its requests were refused" if turn.refused else stop_reason
                message = f"The agent {self._vendor.name} stopped before it had finished: {why}."
                raise StageFailed(message, "agent_failed")

    async def _admit(self) -> None:
        await self._owner.admit(self._vendor.name, priced=self._vendor.settings.cost)

    async def _prepare_turn(self) -> tuple[_Turn, list[Json]]:
        """Get a session ready, and return the new turn with the content of its prompt."""
        await self._admit()
        verdict = await self._permissions.finish_open_request() if self._resumed else None
        session = await self._sessions.open(self._stage_tools.served())
        await self._queue.take()
        await self._admit()  # Again, because others spend while the program waits for its place and starts.
        content = self._content_for(session, verdict)
        self._resumed = False
        self._stage_tools.accepted_result = None
        turn_recorder = TurnRecorder(
            self._vendor, self._recorder, self._owner.show, model=session.model, stage_tools=self._stage_tools.offered
        )
        self._owner.show(TurnStart(session.model))
        return _Turn(session, turn_recorder, self._recorder.branch.estimate), content

    def _content_for(self, session: AcpSession, verdict: str | None) -> list[Json]:
        branch = self._recorder.branch
        if session.messages_sent is None:
            messages = prompt_content.catch_up(
                branch,
                self._options.system,
                has_history=session.has_history,
                has_latest_work=session.has_history and not self._vendor.forgets_cancelled_turns,
                resumed=self._resumed,
            )
        else:
            messages = prompt_content.inputs_since(branch.messages, session.messages_sent)
        if verdict:
            messages.append(prompt_content.note(verdict))
        if structured.NAME in self._stage_tools.offered:
            messages.append(prompt_content.note(_HAND_IN_RESULT))
        return prompt_content.content_blocks(messages, self._vendor, takes_images=session.takes_images)

    def _note_what_session_has(self, session: AcpSession, stop_reason: str) -> None:
        if stop_reason == "cancelled" and self._vendor.forgets_cancelled_turns:
            session.messages_sent = None
        else:
            session.messages_sent = len(self._recorder.branch.messages)
            session.has_history = True

    async def _run_turn(self, turn: _Turn, content: list[Json]) -> str:
        """Run one turn, and return why the agent stopped. However it ends, what it spent is charged."""
        session = turn.session
        try:
            with self._sessions.start_turn(content) as events:
                ended = await self._follow(turn, events)
            await turn.recorder.close_calls()
            if isinstance(ended.outcome, AtomicError):
                raise ended.outcome
            session.require_tools()
            await session.fetch_totals()
        except BaseException:
            with trio.move_on_after(_STOP_SECONDS, shield=True):
                await self._sessions.close()
                await session.fetch_totals()
            raise
        finally:
            with trio.move_on_after(_STOP_SECONDS, shield=True):
                await session.charge()
        return str(ended.outcome.get("stopReason"))

    async def _follow(self, turn: _Turn, events: trio.MemoryReceiveChannel[TurnEvent]) -> TurnEnded:
        """Handle the turn's events until it ends. On an error or a cancellation, the agent is asked to stop."""
        try:
            while True:
                event = await self._next_event(turn, events)
                if isinstance(event, TurnEnded):
                    return event
                if isinstance(event, PermissionRequest):
                    await self._answer_request(turn, event)
                elif await turn.recorder.apply(event):
                    await self._after_round(turn)
        except BaseException:
            await _stop_turn(turn.session, events)
            raise

    async def _next_event(self, turn: _Turn, events: trio.MemoryReceiveChannel[TurnEvent]) -> TurnEvent:
        """Return the next event, or raise `StageFailed` if the agent hangs. Waiting for a stage's tool is no hang."""
        timeout = self._vendor.settings.idle_timeout
        began = trio.current_time()
        while True:
            deadline = max(began, self._stage_tools.busy_until) + timeout
            if deadline <= trio.current_time():
                raise turn.session.program.hung(timeout)
            if deadline == math.inf:  # A tool is running, so look again later.
                deadline = trio.current_time() + timeout
            with trio.move_on_at(deadline):
                event = await events.receive()
                turn.silence = trio.current_time() - began
                return event

    async def _answer_request(self, turn: _Turn, request: PermissionRequest) -> None:
        choice: tuple[str, ...] = ()
        try:
            turn.session.require_tools()
            call = await turn.recorder.update_call(request.call, begun=True)
            if not turn.interrupted:
                await turn.session.charge()
                turn.refused = not await self._permissions.allow(call)
                choice = ("reject_once",) if turn.refused else ("allow_once", "allow_always")
        finally:
            if not choice:
                # The turn is cancelled first, or the agent would take the missing answer for a refusal and go on.
                with trio.move_on_after(_STOP_SECONDS, shield=True):
                    await turn.session.cancel()
            request.answer(choice)

    async def _after_round(self, turn: _Turn) -> None:
        """Apply the stage's limits and messages. The agent has its tools' results, so a stop leaves nothing undone."""
        self._rounds += 1
        await self._charge_so_far(turn)
        if self._stage_tools.accepted_result is not None:
            return
        name = self._options.name
        rejections = self._stage_tools.rejections
        if len(rejections) > limits.ANSWER_CORRECTIONS:
            problem = f"The agent gave no result that fits the schema, after {limits.ANSWER_CORRECTIONS} corrections."
            raise StageFailed(f"{name}: {problem}\n{rejections[-1][-1000:]}", "invalid_result")
        max_turns = self._options.max_turns
        if max_turns and self._rounds >= max_turns:
            raise StageFailed(f"{name} did not finish within max_turns={max_turns}.", "max_turns")
        warning = await self._repeats.check(waited=turn.silence >= _LONG_CALL_SECONDS)
        if warning:
            turn.warning = warning
        await self._admit()
        if (self._queue.steering or turn.warning) and not turn.interrupted:
            turn.interrupted = True
            await turn.session.cancel()

    async def _charge_so_far(self, turn: _Turn) -> None:
        session = turn.session
        if trio.current_time() > self._totals_fetched_at + _FETCH_TOTALS_SECONDS:
            await session.fetch_totals()
            self._totals_fetched_at = trio.current_time()
        if session.in_turn:
            session.meter.estimate_turn(round(self._recorder.branch.estimate - turn.tokens_at_start))
        await session.charge()

    async def _record_result(self, turn: _Turn, arguments: Json) -> AssistantMessage:
        """Record the accepted result as the turn's last call, which is where the turn loop looks for it."""
        call = ToolCall(f"result_{uuid.uuid4().hex[:12]}", structured.NAME, dump(arguments).decode())
        reply = AssistantMessage((*turn.recorder.final_parts(), call), turn.session.model, stop="tool_use")
        await self._recorder.record(reply)
        await self._recorder.record(ToolResult(call.id, call.name, (Text(structured.ACCEPTED),)))
        return reply


async def _stop_turn(session: AcpSession, events: trio.MemoryReceiveChannel[TurnEvent]) -> None:
    """Ask the agent to stop, and give it a moment to end its turn, since that is when it reports its usage."""
    with trio.move_on_after(_STOP_SECONDS, shield=True), contextlib.suppress(trio.EndOfChannel):
        await session.cancel()
        while True:
            event = await events.receive()
            if isinstance(event, TurnEnded):
                return
            if isinstance(event, PermissionRequest):
                event.answer(())
