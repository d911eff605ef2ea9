"""The part of a session that prompts, queues and waits."""

import contextlib
import os
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import attrs
import trio

from atomic.actors.chat.actor import Abort, Chat, ChatMessage, Job, SessionBusy, SessionClosed
from atomic.actors.core import ActorGone, Ref
from atomic.agent.native import NativeAgent
from atomic.agent.protocol import Answer, Incoming, Prompt
from atomic.agent.resources.documents import split_command
from atomic.agent.tools.images import checked_image
from atomic.sessions.events import Audience
from atomic.sessions.library import Library
from atomic.sessions.questions import Questions
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.messages import Image

if TYPE_CHECKING:
    from atomic.control.runtime import Runtime

T = TypeVar("T")
Images = Sequence[Image | str | os.PathLike[str]]
"""Each is an `Image`, or the path of a file."""
WhenBusy = Literal["steer", "follow_up"]
Disposition = Literal["started", "queued", "handled"]


@attrs.frozen(eq=False, repr=False)
class Talk:
    workflows: "Runtime"
    """The runtime's operations. `all` means this session's runs, and their notices come here."""
    library: Library
    """The sessions stored beside this one."""
    _chat: Chat
    _ref: Ref[ChatMessage]
    _audience: Audience
    _questions: Questions

    @property
    def id(self) -> str:
        return self._chat.log.info.id

    async def prompt(
        self, text: str, *, images: Images = (), schema: Any = None, when_busy: WhenBusy | None = None
    ) -> Answer | None:
        """Waits for the answer. It is `None` if the prompt was queued, aborted, or handled by an extension's command.

        Cancelling aborts the turn. Raises `StageFailed` if the agent cannot finish, and `Blocked` if it has no model.
        """
        job = await self._submit(text, images, schema, when_busy)
        return await self._outcome(job) if isinstance(job, Job) else None

    async def submit(self, text: str, *, images: Images = (), when_busy: WhenBusy | None = "steer") -> Disposition:
        """`prompt` without the wait. How the turn ends is in its `agent_end` event."""
        job = await self._submit(text, images, None, when_busy)
        return "started" if isinstance(job, Job) else job

    async def _submit(self, text: str, images: Images, schema: Any, when_busy: WhenBusy | None) -> Job | Disposition:
        check(when_busy, WhenBusy | None, "when_busy")
        if isinstance(agent := self._chat.agent, NativeAgent):
            if (asked := await agent.command(check(text, str, "prompt"))) is None:
                return "handled"
            text = asked
        attached = _checked(text, images)
        if not self.held:
            try:
                return await self._start(self._chat.answering(Prompt(str(uuid.uuid4()), text, schema, attached)))
            except SessionBusy:
                if when_busy is None:
                    raise
        self._queue(text, attached, "next_turn" if when_busy == "steer" else "after")
        return "queued"

    async def steer(self, text: str, *, images: Images = ()) -> None:
        """Queues a message for the agent's next request. An idle agent takes it up at once."""
        self._queue(text, images, "next_turn")

    async def follow_up(self, text: str, *, images: Images = ()) -> None:
        """Queues a message for when the agent would otherwise stop."""
        self._queue(text, images, "after")

    def _queue(self, text: str, images: Images, when: Literal["next_turn", "after"]) -> None:
        attached = _checked(text, images)
        resources = self.workflows.host.services.resources
        if text.startswith("/") and (name := split_command(text)[0]) in resources.extensions.commands:
            raise InvalidInput(f"/{name} is a command, which cannot be queued. Send it as a prompt.")
        self._chat.deliver(Incoming(str(uuid.uuid4()), resources.expand(text), when, images=attached))

    @property
    def queued(self) -> list[Incoming]:
        """What has not entered the conversation yet. The user's own messages have no `sender`."""
        return self._chat.queued

    @property
    def held(self) -> bool:
        return self._chat.held

    def hold_queue(self) -> None:
        """Keeps what is queued, and all that arrives from now on, prompts too, from the agent."""
        self._chat.hold()

    def release_queue(self) -> bool:
        """Ends the hold, and returns whether it held anything. That enters with the next prompt."""
        return self._chat.release()

    def withdraw(self) -> list[Incoming]:
        """Takes back the user's queued messages."""
        return self._chat.withdraw()

    async def abort(self) -> None:
        """Stops the turn, its command and its questions. Background tasks and runs go on."""
        with contextlib.suppress(ActorGone):
            await self._ref.ask(Abort())
        self._questions.close()

    @property
    def busy(self) -> bool:
        return self._chat.busy

    async def wait_until_idle(self) -> None:
        await self._chat.changes.until(lambda _: not self.busy)

    async def settle(self) -> None:
        """Waits until the agent is idle, has heard from its subagents, and its runs can go no further alone."""
        while True:
            said = len(self._chat.log.history)
            if isinstance(agent := self._chat.agent, NativeAgent) and agent.subagents.running:
                await agent.subagents.wait()
            for run_id, hosted in list(self.workflows.host.runs.value.items()):
                if hosted.session == self.id:
                    await self.workflows.wait(run_id)
            await self.wait_until_idle()
            if said == len(self._chat.log.history):
                return

    async def _do(self, work: Callable[[], Awaitable[T]]) -> T | None:
        """Does it as the chat's one job. `None` if it was aborted."""
        result: T | None = await self._outcome(await self._start(Job(work)))
        return result

    async def _start(self, job: Job) -> Job:
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            with trio.CancelScope(shield=True):
                await self._ref.ask(job)
        except ActorGone:
            raise SessionClosed from None
        return job

    async def _outcome(self, job: Job) -> Any:
        try:
            await job.done.wait()
        finally:
            job.scope.cancel()
            with trio.CancelScope(shield=True):
                await job.done.wait()
        if job.error:
            raise job.error
        return job.result


def _checked(text: str, images: Images) -> tuple[Image, ...]:
    if not (check(text, str, "prompt").strip() or images):
        raise InvalidInput("The prompt is empty.")
    return tuple(map(checked_image, check(images, list[object], "images")))
