"""A session: a conversation with an agent, as a program or an interface uses it."""

import contextlib
import functools
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import attrs
import trio

from atomic.actors.chat import Abort, Chat, ChatMessage, Job, SessionBusy, SessionClosed
from atomic.actors.chat_store import SessionInfo
from atomic.actors.core import ActorGone, Overrun, Ref
from atomic.agent.conversation import Conversation, TranscriptEntry, TreeEntry
from atomic.agent.events import CompactionEnd
from atomic.agent.native import NativeAgent
from atomic.agent.protocol import Answer, Incoming, Prompt
from atomic.agent.resources.documents import split_command
from atomic.agent.tools.images import checked_image
from atomic.agent.tools.subagent import Subagents
from atomic.agent.tools.tasks import Tasks
from atomic.control.presenter import HumanInput
from atomic.control.session_events import Audience, Listener, SessionEvent
from atomic.control.session_library import Forked, Library, write_export
from atomic.control.session_questions import Questions
from atomic.control.views import PendingInput
from atomic.models.protocol import Effort
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.messages import Image
from atomic.values.terminal import one_line
from atomic.values.usage import Usage

if TYPE_CHECKING:
    from atomic.control.runtime import Runtime

Images = Sequence[Image | str | os.PathLike[str]]
"""Each is an `Image`, or the path of a file."""
WhenBusy = Literal["steer", "follow_up"]
Disposition = Literal["started", "queued", "handled"]

_HANDOVER = 12
"""More turns of the scheduler than a run's notice takes to reach its session."""


@attrs.frozen
class ContextUse:
    tokens: int
    window: int | None


@attrs.frozen(eq=False, repr=False)
class Session:
    workflows: "Runtime"
    """The runtime's operations. `all` means this session's runs, and their notices come here."""
    library: Library
    """The sessions stored beside this one."""
    _chat: Chat
    _ref: Ref[ChatMessage]
    _audience: Audience
    _questions: Questions

    # Talking.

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
            for _ in range(_HANDOVER):
                await trio.lowlevel.checkpoint()
            await self.wait_until_idle()
            if said == len(self._chat.log.history):
                return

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

    # Watching.

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Calls the listener, which must not wait, with every event. Returns a function that unsubscribes."""
        return self._audience.subscribe(listener)

    def events(self) -> "contextlib.AbstractContextManager[trio.MemoryReceiveChannel[SessionEvent | Overrun]]":
        """Events to iterate over, until the session closes. A reader that falls far behind gets an `Overrun`."""
        return self._audience.feed.subscribe()

    @property
    def _conversation(self) -> Conversation:
        agent = None if self._chat.ended else self._chat.agent
        return agent.conversation if isinstance(agent, NativeAgent) else Conversation(self._chat.log.history)

    def transcript(self) -> list[TranscriptEntry]:
        return self._conversation.transcript()

    @property
    def usage(self) -> Usage:
        return self.info.usage

    @property
    def context(self) -> ContextUse:
        """The size of the next request, and the most that the model takes. An external agent tells neither."""
        if not isinstance(agent := self._chat.agent, NativeAgent):
            return ContextUse(0, None)
        return ContextUse(agent.conversation.branch.tokens, model.context_window if (model := agent.model) else None)

    # Questions.

    @property
    def questions(self) -> list[PendingInput]:
        return self._questions.pending

    def answer(self, prompt_id: str, reply: object) -> None:
        """Answers in place of the `human_input` adapter, whose call is cancelled. `None` declines."""
        self._questions.answer(prompt_id, reply)

    def bind_human_input(self, human_input: HumanInput | None) -> None:
        """Puts the session's questions to this adapter from now on. Those that are open go unanswered."""
        self._questions.bind(human_input)

    # The agent.

    @property
    def _native(self) -> NativeAgent:
        if not isinstance(agent := self._chat.agent, NativeAgent):
            raise InvalidInput(f"This conversation is with {self._chat.options.agent}, which does not offer that.")
        return agent

    @property
    def cwd(self) -> Path:
        return self._chat.options.cwd

    @property
    def model(self) -> str | None:
        """`None` while there is none. For an external agent, its name."""
        if self._chat.options.agent:
            return self._chat.options.agent
        return model.name if (model := self._native.model) else None

    @property
    def thinking_level(self) -> Effort | None:
        return None if self._chat.options.agent else self._native.thinking_level

    async def set_model(self, model: str) -> None:
        await self._native.set_model(model)

    async def set_thinking_level(self, level: Effort) -> None:
        await self._native.set_thinking_level(level)

    @property
    def tools(self) -> list[str]:
        return [] if self._chat.options.agent else list(self._native.tools)

    @property
    def commands(self) -> Mapping[str, str]:
        """The extensions' commands, prompt templates and `skill:NAME`s that may follow a slash, with descriptions."""
        return self.workflows.host.services.resources.commands

    @property
    def tasks(self) -> Tasks:
        """Background commands: `list`, `start`, `wait`, `feed` and `cancel`."""
        assert self._native.tasks
        return self._native.tasks

    @property
    def subagents(self) -> Subagents:
        """Those in the background: `running` and `cancel`."""
        return self._native.subagents

    async def reload(self) -> None:
        """Reads extensions, skills, prompts and workflows again. If an extension fails, the old set stays."""
        self.workflows.host.services.resources.reload()
        await self.workflows.reload()

    # The conversation.

    async def compact(self, query: str = "", *, share: float = 0.4) -> CompactionEnd | None:
        """Drops old lines until about `share` is left, keeping first those with words of `query`."""
        job = Job(functools.partial(self._native.compact, query, share=share))
        return await self._outcome(await self._start(job))  # type: ignore[no-any-return]

    def tree(self) -> list[TreeEntry]:
        return self._conversation.tree()

    async def navigate(self, entry_id: int) -> str | None:
        """Goes on from an entry of any branch. For a user's message it goes to just before, and returns the text."""
        job = Job(functools.partial(self._native.navigate, entry_id))
        return await self._outcome(await self._start(job))  # type: ignore[no-any-return]

    async def fork(self, entry_id: int | None = None) -> Forked:
        """Stores a copy up to an entry, or of all. Open it with `resume=` its id, and `storage=` this `library`."""
        return await self.library.fork_of(self.info, list(self._chat.log.history), entry_id)

    def export(self, path: str | os.PathLike[str]) -> Path:
        return write_export(self.info, self._chat.log.history, path)

    @property
    def info(self) -> SessionInfo:
        return self._chat.log.info

    @property
    def id(self) -> str:
        return self.info.id

    async def set_name(self, name: str | None) -> None:
        await self._describe(name=one_line(check(name, str | None, "name") or "") or None)

    async def summarise(self) -> str:
        """Asks the model for a sentence on the conversation, which lists then show."""
        through = len(self._chat.log.history) - 1
        reply = await self._native.summarise()
        summary = one_line(reply.text, 400)
        await self._describe(summary=summary, summarized_through=through, usage=self.usage + reply.usage)
        return summary

    async def _describe(self, **changes: Any) -> None:
        if self._chat.ended:
            raise SessionClosed
        await self._chat.log.describe(**changes)


def _checked(text: str, images: Images) -> tuple[Image, ...]:
    if not (check(text, str, "prompt").strip() or images):
        raise InvalidInput("The prompt is empty.")
    return tuple(map(checked_image, check(images, list[object], "images")))
