"""One run, kept up to date for its graph and for the views that open from that."""

from collections.abc import Callable

import trio

from atomic.agent.collector import AgentStatus, event_from_json
from atomic.agent.events import QueueUpdate, StatusLine
from atomic.control.views import PendingInput, RunView
from atomic.ui.changes import Changes
from atomic.ui.connection import RuntimeHandle
from atomic.ui.runs import TrackedRun
from atomic.ui.widgets.dialogs import Dialog
from atomic.ui.widgets.questions import dialog_for
from atomic.ui.widgets.review import ReviewDialog
from atomic.ui.widgets.view import Display, View
from atomic.values.errors import AtomicError

_STREAM_RETRY_SECONDS = 1.0
_WHOLE_MESSAGES = ("message_end", "turn_end", "tool_execution_end")
"""The events that may be large, and say nothing about an agent's status."""


class FollowedRun:
    """Follows a run through `observe` and `stream`, and puts its questions to the user."""

    def __init__(
        self, display: Display, connection: RuntimeHandle, view: RunView, *, on_answer: Callable[[], None]
    ) -> None:
        self.connection = connection
        self.run = TrackedRun(view)
        self.run_id = view.run_id
        self.changes = Changes()
        self._display = display
        self._on_answer = on_answer
        self._dialogs: dict[tuple[str, object], Dialog] = {}
        """The dialog of each unanswered question and its widget, kept with the user's draft in it."""

    async def follow(self, on_frame: Callable[[], None]) -> None:
        """Keep `run` up to date, and call `on_frame` after each change, until the subscription ends."""
        async with trio.open_nursery() as nursery, self.connection.runtime.observe(self.run_id) as frames:
            nursery.start_soon(self._follow_agents)
            async for frame in frames:
                self.run.update(frame.runs[0])
                self._display.attention.note_run(frame.runs[0], is_news=frame.kind == "changed")
                on_frame()
                self.changes.announce()
                self._display.refresh()
            nursery.cancel_scope.cancel()

    async def _follow_agents(self) -> None:
        while True:
            owner = self.run.view.owner_pid
            async with self.connection.runtime.stream(self.run_id) as items:
                async for item in items:
                    if item.event["type"] in _WHOLE_MESSAGES:
                        continue
                    event = event_from_json(item.event)
                    if item.stage_id not in self.run.agents:
                        self.run.agents[item.stage_id] = AgentStatus()
                    self.run.agents[item.stage_id].apply(event)
                    if isinstance(event, QueueUpdate | StatusLine):  # The rest can wait for the spinner's next turn.
                        self._display.refresh()
            self.run.forget_stream()
            await self.until_worth_streaming(owner)

    async def until_worth_streaming(self, last_owner: int | None) -> None:
        """Wait, after a stream has ended, for the run's next owner, or briefly if a process still has the run."""
        timeout = _STREAM_RETRY_SECONDS if self.run.view.owner_pid else float("inf")
        with trio.move_on_after(timeout):
            await self.changes.until(lambda: self.run.view.owner_pid != last_owner)

    async def answer(self, question: PendingInput, view: View) -> bool:
        """Ask the user in a view, and send the answer. Return whether the question is now closed.

        If the user puts the question off, the draft is kept. The dialog closes by itself if another answers first.
        """
        prompt_id = question.prompt_id
        widget = await self._find_widget(question)
        dialog = await self._dialog_for(question, widget)

        def is_open() -> bool:
            return any(each.prompt_id == prompt_id for each in self.run.view.awaiting_input)

        async def close_when_answered() -> None:
            await self.changes.until(lambda: not is_open())
            dialog.finish(None)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(close_when_answered)
            reply = await view.ask(dialog)
            nursery.cancel_scope.cancel()
        if reply is None:
            return not is_open()
        try:
            await self.connection.runtime.answer(self.run_id, reply, prompt_id=prompt_id)
        except AtomicError as error:
            view.tell(str(error), "error")
            return False
        self._dialogs.pop((prompt_id, widget), None)
        self._on_answer()
        if not self.run.view.owner_pid:
            self._display.flash("Answered. No process has the run: press r in its graph to resume it.")
        return True

    async def _find_widget(self, question: PendingInput) -> Callable[..., object] | None:
        runtime = self.connection.local
        if question.kind != "custom" or runtime is None:
            return None
        return await runtime.find_widget(self.run_id, question.initial or "")

    async def _dialog_for(self, question: PendingInput, widget: Callable[..., object] | None) -> Dialog:
        key = (question.prompt_id, widget)
        if key not in self._dialogs and question.kind == "review":
            diff = await self.connection.runtime.review(self.run_id, prompt_id=question.prompt_id)
            self._dialogs[key] = ReviewDialog(self._display.keys, question, diff)
        elif key not in self._dialogs:
            self._dialogs[key] = dialog_for(self._display.keys, question, widget)
        dialog = self._dialogs[key]
        stage = self.run.nodes.get(question.stage_id or "")
        dialog.title = f"AWAITING INPUT [stage: {stage.name}]" if stage else "AWAITING INPUT"
        dialog.heading = [f"? {self.run_id}", self.run.view.name]
        return dialog
