"""One step of a followed run, kept up to date for the preview and for the step's own page."""

import contextlib

import trio

from atomic.control.file_views import RunDiff
from atomic.control.node_views import NodeView
from atomic.control.step_details import StageDetail
from atomic.journal.statuses import ENDED
from atomic.ui.chat.conversation import ShownConversation
from atomic.ui.chat.transcript import TranscriptPane
from atomic.ui.followed_run import FollowedRun
from atomic.ui.widgets.markdown import load_parser
from atomic.ui.widgets.view import Display
from atomic.values.errors import AtomicError


class StepWatch:
    """Has what a step was asked, what its command or agent is putting out, how it ended, and what it changed."""

    def __init__(
        self, display: Display, followed: FollowedRun, step: str, *, kept_bytes: int, source: bool = False
    ) -> None:
        """`kept_bytes` is how much of the end of a command's output is read and kept. `source` asks for its code."""
        self.step = step
        self.detail: StageDetail | None = None
        self.changes: RunDiff | None = None
        self.output = ""
        self.output_is_cut = False
        self.transcript = TranscriptPane()
        self._display = display
        self._followed = followed
        self._kept_bytes = kept_bytes
        self._wants_source = source

    @property
    def node(self) -> NodeView:
        """The step as the run's latest frame has it."""
        return self._followed.run.nodes[self.step]

    async def follow(self) -> None:
        """Keep the fields up to date, until cancelled."""
        async with trio.open_nursery() as nursery:
            if self.node.kind == "stage":
                nursery.start_soon(self._follow_conversation)
            elif self.node.kind == "tool":
                nursery.start_soon(self._follow_output)
            while True:
                await self._read_details_and_wait()

    async def _read_details_and_wait(self) -> None:
        followed = self._followed
        runtime = followed.connection.runtime
        seen = self._progress()
        self.detail = await runtime.get_stage(followed.run_id, self.step, source=self._wants_source)
        self._display.refresh()
        self.changes = None
        if self.node.status in ENDED and self.node.kind in ("stage", "tool") and followed.run.view.has_changes:
            with contextlib.suppress(AtomicError):  # The run's own diff says why changes cannot be shown.
                self.changes = await runtime.diff(followed.run_id, step=self.step, readable=True)
                self._display.refresh()
        await followed.changes.until(lambda: self._progress() != seen)

    def _progress(self) -> object:
        return self.node.status, self.node.attempts, self._followed.run.view.has_changes

    async def _follow_output(self) -> None:
        while True:
            await self._read_output_and_wait()

    async def _read_output_and_wait(self) -> None:
        followed = self._followed
        attempts = self.node.attempts
        text = ""
        async with followed.connection.runtime.output(
            followed.run_id, self.step, last_bytes=self._kept_bytes
        ) as pieces:
            async for piece in pieces:
                text = piece.text if piece.skipped else text + piece.text
                if piece.skipped or len(text) > self._kept_bytes:
                    self.output_is_cut = True
                    text = text[-self._kept_bytes :]
                self.output = text
                self._display.refresh()
        await followed.changes.until(lambda: self.node.attempts != attempts)

    async def _follow_conversation(self) -> None:
        followed = self._followed
        await trio.to_thread.run_sync(load_parser)
        conversation = ShownConversation(self.transcript)
        while True:
            owner = followed.run.view.owner_pid
            async with followed.connection.runtime.stream(followed.run_id, self.step) as items:
                async for item in items:
                    conversation.take_streamed(item.event)
                    self._display.refresh_in(0.1)  # Words need not come at the rate of frames.
            await followed.until_worth_streaming(owner)
