"""A session: a conversation with an agent, as a program or an interface uses it."""

import contextlib
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal

import attrs
import trio

from atomic.actors import background
from atomic.actors.chat import messages
from atomic.actors.chat.messages import ChatJob, SessionBusy, perform, start_job
from atomic.actors.chat.view import ContextUse
from atomic.actors.core import ActorGone, Overrun
from atomic.actors.requests import TaskView
from atomic.agent.conversation import TranscriptEntry, TreeEntry
from atomic.agent.events import CompactionEnd
from atomic.agent.loop import RETURN_TO_TASK
from atomic.agent.protocol import Answer, Incoming, Prompt
from atomic.agent.tools.images import checked_image
from atomic.agent.tools.subagent import Subagents
from atomic.agent.tools.tasks import Tasks
from atomic.control.presenter import HumanInput
from atomic.control.views import PendingInput
from atomic.journal.chats import SessionInfo
from atomic.models.protocol import Effort
from atomic.sessions.events import Listener, SessionEvent
from atomic.sessions.library import Library, SessionCopy, write_export
from atomic.sessions.project import SessionProject
from atomic.sessions.running import RunningChat
from atomic.values.checking import check
from atomic.values.errors import InvalidInput
from atomic.values.messages import Image
from atomic.values.terminal import one_line
from atomic.values.usage import Usage

# A runtime opens sessions, so this module cannot import `Runtime`. The default lets `Session` be written bare.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Workflows = TypeVar("Workflows", default=Any)
else:
    from typing import TypeVar

    Workflows = TypeVar("Workflows")

Images = Sequence[Image | str | os.PathLike[str]]
"""Each is an `Image`, or the path of a PNG, JPEG, GIF or WebP file."""
WhenBusy = Literal["steer", "follow_up"]
Disposition = Literal["started", "queued", "handled"]


@attrs.frozen(eq=False, repr=False)
class Session(Generic[Workflows]):
    """A conversation with an agent. `open_session` and `Runtime.open_post_mortem` make one.

    The conversation belongs to an actor in the runtime, to which the session sends messages. Each entry is durable
    before the agent goes on. After the session's block has ended, its `id`, `info`, `usage`, `transcript`, `tree` and
    `export` still work, and whatever needs the agent raises `SessionClosed`. What only Atomic's own agent offers
    raises `InvalidInput` in a conversation with an external one.
    """

    workflows: Workflows
    """The `Runtime`, acting for this session. There `all` means this session's runs, whose notices come here."""
    library: Library
    """The sessions that are stored beside this one."""
    _chat: RunningChat
    _project: SessionProject

    # Talking.

    async def prompt(
        self,
        text: str,
        *,
        images: Images = (),
        schema: Any = None,
        when_busy: WhenBusy | None = None,
        settle: bool = False,
    ) -> Answer | None:
        """Send a prompt, and return the agent's full answer to it. Cancelling the call aborts the turn.

        If a task, a run or Intercom sends a message meanwhile, the agent replies to that and then returns to the
        prompt. Your own steering and follow-ups are part of the prompt, so the reply to the last of them is its answer.

        Args:
            text: The prompt, or `/name` for an extension's command, a prompt template or a skill. `/workflow`
                launches a workflow or calls an operation, whose reply is a `workflow_reply` event.
            images: Images to go with it.
            schema: A type or a JSON Schema, which the answer's `value` then fits.
            when_busy: How to queue the prompt if the agent is at work: as `steer` or as `follow_up` does.
            settle: Whether to wait as `settle` does. If the agent hears more in that time, it is asked for its
                answer again.

        Returns:
            The answer, or `None` if the prompt was queued, aborted, or handled by a command.

        Raises:
            InvalidInput: The prompt is empty, or an image cannot be read.
            SessionBusy: The agent is at work and `when_busy` is `None`, or the queue is full.
            StageFailed: The agent could not finish. The session stays usable.
            Blocked: The agent has no model, or keeps repeating a call.
        """
        turn = await self._send_prompt(text, images, when_busy, schema=schema, awaited=True)
        if not isinstance(turn, ChatJob):
            return None
        answer = await turn.outcome()
        while settle and answer is not None:
            await self.settle()
            latest = self._chat.view.latest_turn
            if latest is None or latest is turn:
                break
            if await latest.outcome() is None:
                return None
            again = Prompt(str(uuid.uuid4()), RETURN_TO_TASK, schema, sender="Atomic", answer_is_awaited=True)
            with contextlib.suppress(SessionBusy):  # Another message has started a turn, so settle once more.
                turn = await start_job(self._chat.ref, messages.AnswerPrompt(again))
                answer = await turn.outcome()
        return answer

    async def submit(self, text: str, *, images: Images = (), when_busy: WhenBusy | None = "steer") -> Disposition:
        """Send a prompt without waiting for its answer. How the turn ends is in its `agent_end` event.

        The arguments are those of `prompt`, and so are `InvalidInput` and `SessionBusy`.

        Returns:
            `started` if a turn began, `queued` if the prompt waits, or `handled` if a command dealt with it.
        """
        turn = await self._send_prompt(text, images, when_busy, schema=None, awaited=False)
        return "started" if isinstance(turn, ChatJob) else turn

    async def _send_prompt(
        self, text: str, images: Images, when_busy: WhenBusy | None, *, schema: Any, awaited: bool
    ) -> ChatJob[Answer] | Disposition:
        check(when_busy, WhenBusy | None, "when_busy")
        if is_workflow_command(check(text, str, "prompt")):
            await self._run_workflow_command(text)
            return "handled"
        if text.startswith("/") and not self._chat.view.is_external:
            text_to_send = await perform(self._chat.ref, messages.RunCommand(text))
            if text_to_send is None:
                return "handled"
            text = text_to_send
        attached = _checked_images(text, images)
        if not self.held:
            prompt = Prompt(str(uuid.uuid4()), text, schema, attached, answer_is_awaited=awaited)
            try:
                return await start_job(self._chat.ref, messages.AnswerPrompt(prompt))
            except SessionBusy:
                if when_busy is None:
                    raise
        self._enqueue(text, attached, "next_turn" if when_busy == "steer" else "after")
        return "queued"

    async def _run_workflow_command(self, text: str) -> None:
        from atomic.sessions.workflow_command import carry_out  # It loads the parser of command lines.

        if "workflow" not in self.tools:
            raise InvalidInput("/workflow needs a session that has the workflow tool.")
        self._chat.subscribers.publish(await carry_out(self.workflows, text.removeprefix("/workflow")))

    def mention(self, text: str, *, sender: str) -> None:
        """Let the agent know something at its next request. Unlike `steer`, this never starts or prolongs a turn."""
        message = Incoming(str(uuid.uuid4()), check(text, str, "text"), sender=check(sender, str, "sender"))
        self._chat.queue.background.append(message)

    async def steer(self, text: str, *, images: Images = ()) -> None:
        """Queue a message for the agent's next request.

        An idle agent takes it up at once. In a new session, and after an abort or a failure, it waits for a prompt.

        Raises:
            InvalidInput: The message is empty or is an extension's command, or an image cannot be read.
            SessionBusy: The queue is full.
        """
        self._enqueue(text, images, "next_turn")

    async def follow_up(self, text: str, *, images: Images = ()) -> None:
        """Queue a message for when the agent would otherwise stop. In all else it is like `steer`."""
        self._enqueue(text, images, "after")

    def _enqueue(self, text: str, images: Images, when: Literal["next_turn", "after"]) -> None:
        attached = _checked_images(text, images)
        self._chat.queue.add(Incoming(str(uuid.uuid4()), self._project.expand_for_queue(text), when, images=attached))

    async def abort(self) -> None:
        """Stop the turn, its command and its questions, and wait until they have stopped.

        Background commands and runs go on, and what you have queued waits for the next prompt.
        """
        with contextlib.suppress(ActorGone):
            job = await self._chat.ref.ask(messages.Abort())
            if job is not None:
                await job.done.wait()
        self._chat.questions.close()

    # The queue.

    @property
    def queued(self) -> list[Incoming]:
        """The messages that have not entered the conversation yet. The user's own have no `sender`."""
        return self._chat.queue.messages

    @property
    def held(self) -> bool:
        """Whether `hold_queue` is in force."""
        return self._chat.queue.held

    def hold_queue(self) -> None:
        """Keep your queued messages from the agent, and all that arrives from now on, prompts too."""
        self._chat.queue.hold()

    def release_queue(self) -> bool:
        """End the hold, and return whether it held anything. This starts no turn: that enters with the next prompt."""
        return self._chat.queue.release()

    def withdraw(self) -> list[Incoming]:
        """Take back your queued messages, and return them. Messages from others stay in the queue."""
        return self._chat.queue.withdraw()

    # Waiting.

    @property
    def busy(self) -> bool:
        """Whether the agent is at work, or is about to take up a queued message."""
        return self._chat.view.busy

    async def wait_until_idle(self) -> None:
        """Wait until the agent is not `busy`. Cancelling the wait stops nothing."""
        await self._chat.view.wait_until_idle()

    async def settle(self) -> None:
        """Wait until the agent is idle, has heard from its subagents, and its runs can go no further alone.

        Background commands are not waited for. Cancelling the wait stops nothing.
        """
        view = self._chat.view
        while True:
            entries_before = view.entry_count
            if not view.is_external and view.subagents.running:
                await view.subagents.wait()
            await self._project.wait_for_runs()
            await view.wait_until_idle()
            if view.entry_count == entries_before:
                return

    # Watching.

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Call the listener with every event from now on, and return a function that unsubscribes it.

        The listener must not wait. An error in it is reported as a diagnostic, and stops nothing.
        """
        return self._chat.subscribers.subscribe(listener)

    def events(self) -> "contextlib.AbstractContextManager[trio.MemoryReceiveChannel[SessionEvent | Overrun]]":
        """Return a context manager that gives a channel of the events from now on. It ends when the session closes.

        A reader that falls far behind gets one `Overrun` in place of what it missed, and should read `transcript`.
        """
        return self._chat.subscribers.feed.subscribe()

    # Questions.

    @property
    def questions(self) -> list[PendingInput]:
        """The open questions of the agent, its tools and extensions. The gates of runs are not among them."""
        return self._chat.questions.pending

    def answer(self, prompt_id: str, reply: object) -> None:
        """Answer an open question in place of the `human_input` adapter, whose call is cancelled. `None` declines.

        Raises `InvalidInput` if there is no such question, or if the reply does not fit it.
        """
        self._chat.questions.answer(prompt_id, reply)

    def bind_human_input(self, human_input: HumanInput | None) -> None:
        """Put the session's questions to this adapter from now on. Those that are open go unanswered."""
        self._chat.questions.bind(human_input)

    # The agent.

    @property
    def cwd(self) -> Path:
        """The folder in which the agent works."""
        return self._chat.view.cwd

    @property
    def is_external(self) -> bool:
        """Whether the agent is another program, and not Atomic's own."""
        return self._chat.view.is_external

    @property
    def model(self) -> str | None:
        """The model's name, or `None` while there is none. For an external agent, the agent's name."""
        return self._chat.view.model

    async def set_model(self, model: str) -> None:
        """Use this model from the next request on, even in the middle of a turn, and when the session is continued.

        Raises `InvalidInput` if there is no such model.
        """
        await perform(self._chat.ref, messages.SetModel(model))

    @property
    def thinking_level(self) -> Effort | None:
        """How hard the model is asked to think, or `None` if that is left to it."""
        return self._chat.view.thinking_level

    async def set_thinking_level(self, level: Effort) -> None:
        """Use this level from the next request on, and when the session is continued. A bad one is `InvalidInput`."""
        await perform(self._chat.ref, messages.SetThinkingLevel(level))

    @property
    def usage(self) -> Usage:
        """The tokens and dollars that the session has spent since it was first opened."""
        return self.info.usage

    @property
    def context(self) -> ContextUse:
        """The size of the next request, and the most that the model takes. An external agent tells neither."""
        return self._chat.view.context

    @property
    def tools(self) -> list[str]:
        """The names of the agent's tools. The list is empty for an external agent."""
        return self._chat.view.tools

    @property
    def commands(self) -> Mapping[str, str]:
        """The extensions' commands, prompt templates and `skill:NAME`s that may follow a slash, with descriptions."""
        return self._project.commands

    @property
    def tasks(self) -> Tasks:
        """The agent's background commands, with the methods `list`, `start`, `wait`, `feed` and `cancel`."""
        return self._chat.view.tasks

    @property
    def subagents(self) -> Subagents:
        """The agent's background subagents, with the members `running` and `cancel`."""
        return self._chat.view.subagents

    def list_tasks(self, only: str | None = None) -> list[TaskView]:
        """Return the background commands and subagents, in the form that `Runtime.tasks` gives for a stage.

        With `only`, return just the task that has this id, which then includes its output.
        """
        return background.list_tasks(self, only)

    async def act_on_task(self, task_id: str, line: str | None) -> str:
        """Send a line to a background command, or with `None` cancel a command or a subagent. Return what was done.

        Raises `InvalidInput` if there is no such task, or if a subagent is sent a line.
        """
        return await background.act_on_task(self, task_id, line)

    async def reload(self) -> None:
        """Read extensions, skills, prompts and workflows again. If an extension fails, this raises and the old stay."""
        await self._project.reload()

    # The conversation.

    def transcript(self) -> list[TranscriptEntry]:
        """Return what was said on the active branch, oldest first. Compaction takes nothing from it."""
        return self._chat.view.conversation.transcript()

    def tree(self) -> list[TreeEntry]:
        """Return what was said on every branch, with the entry ids that `navigate` and `fork` take."""
        return self._chat.view.conversation.tree()

    async def compact(self, query: str = "", *, share: float = 0.4) -> CompactionEnd | None:
        """Drop old lines from the context until about `share` of it is left, keeping first those with words of `query`.

        Returns the sizes before and after, or `None` if nothing was dropped or the call was aborted. Raises
        `SessionBusy` while the agent is at work, and `InvalidInput` unless `share` lies between 0 and 1.
        """
        return await perform(self._chat.ref, messages.Compact(query, share))

    async def navigate(self, entry_id: int) -> str | None:
        """Go on from an entry of any branch. Nothing is lost, and background subagents are stopped.

        For a message of the user's, this goes to just before it and returns its text, to edit and send again.
        Raises `SessionBusy` while the agent is at work, and `InvalidInput` if there is no such entry.
        """
        return await perform(self._chat.ref, messages.Navigate(entry_id))

    # The stored session.

    @property
    def id(self) -> str:
        """The session's id, which `resume=` takes and which is its Intercom address."""
        return self.info.id

    @property
    def info(self) -> SessionInfo:
        """What a list of sessions shows of this one."""
        return self._chat.view.info

    async def set_name(self, name: str | None) -> None:
        """Store a name by which lists show the session and `resume=` finds it. `None` removes the name."""
        check(name, str | None, "name")
        await perform(self._chat.ref, messages.Rename(one_line(name or "") or None))

    async def summarise(self) -> str:
        """Ask the model for a sentence on the conversation, store it for lists, and return it. It costs one request."""
        return await perform(self._chat.ref, messages.Summarise()) or ""

    async def fork(self, entry_id: int | None = None) -> SessionCopy:
        """Store a copy of the conversation, whole or up to an entry, and leave this session as it is.

        Open the copy with `resume=` its id and `storage=` this session's `library`. A copy up to a message of the
        user's stops just before it, and gives its `text`. Raises `InvalidInput` if there is no such entry.
        """
        return await self.library.fork_chat(self._chat.view.copy(), entry_id)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write the session to a new JSON Lines file that only its owner can read, and return its absolute path.

        Raises `InvalidInput` if the file exists or cannot be written.
        """
        return write_export(self._chat.view.copy(), path)


def is_workflow_command(text: str) -> bool:
    """Tell whether a prompt is `/workflow`, which the session carries out and no model reads."""
    return text.startswith("/") and text.split(None, 1)[0] == "/workflow"


def _checked_images(text: str, images: Images) -> tuple[Image, ...]:
    """Return a message's images, read and checked. Raises `InvalidInput` if it has neither text nor an image."""
    if not check(text, str, "prompt").strip() and not images:
        raise InvalidInput("The prompt is empty.")
    return tuple(checked_image(image) for image in check(images, list[object], "images"))
