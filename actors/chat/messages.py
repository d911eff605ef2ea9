"""What a chat can be asked to do. It replies at once, with a `ChatJob` on which the sender then waits."""

from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import attrs
import trio

from atomic.actors.core import ActorGone, Ask, Ref
from atomic.agent.events import CompactionEnd
from atomic.agent.protocol import Answer, Prompt
from atomic.models.protocol import Effort
from atomic.values.errors import AtomicError, InvalidInput

T = TypeVar("T")


class SessionBusy(InvalidInput):
    """The agent is at work on something else, or its queue is full."""

    code = "session_busy"


class SessionClosed(AtomicError):
    """The session was used after its block had ended."""

    code = "session_closed"

    def __init__(self) -> None:
        super().__init__("The session has closed.")


@attrs.frozen
class Idle:
    """The event that says that the chat has finished a job, and has no other."""

    tag: ClassVar = "idle"


class ChatJob(Generic[T]):
    """Work that a chat has taken on. One that was aborted has neither a result nor an error."""

    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.done = trio.Event()
        self.result: T | None = None
        self.error: BaseException | None = None

    async def outcome(self) -> T | None:
        """Wait for the job, and return its result or raise its error. Cancelling the wait aborts the job."""
        try:
            await self.done.wait()
        finally:
            self.scope.cancel()
            with trio.CancelScope(shield=True):
                await self.done.wait()
        if self.error:
            raise self.error
        return self.result


# These need the conversation to themselves, so they raise `SessionBusy` while another of them is under way.


@attrs.frozen
class AnswerPrompt(Ask[ChatJob[Answer]]):
    """Work until this prompt is answered."""

    prompt: Prompt


@attrs.frozen
class Compact(Ask[ChatJob[CompactionEnd | None]]):
    """Drop old lines until about `share` of the context is left."""

    query: str
    share: float


@attrs.frozen
class Navigate(Ask[ChatJob[str | None]]):
    """Go on from an earlier entry."""

    entry_id: int


# These go on beside whatever the agent is doing.


@attrs.frozen
class RunCommand(Ask[ChatJob[str | None]]):
    """Run an extension's `/command`. The result is the prompt that should follow, if any."""

    text: str


@attrs.frozen
class SetModel(Ask[ChatJob[None]]):
    """Use this model from the next request on."""

    model: str


@attrs.frozen
class SetThinkingLevel(Ask[ChatJob[None]]):
    """Use this thinking level from the next request on."""

    level: Effort


@attrs.frozen
class Rename(Ask[ChatJob[None]]):
    """Give the chat this name, or none."""

    name: str | None


@attrs.frozen
class Summarise(Ask[ChatJob[str]]):
    """Ask the model for a sentence on the conversation, and store it."""


# These start no job.


@attrs.frozen
class Abort(Ask[ChatJob[Any] | None]):
    """Stop the job that has the conversation, and reply with it. What is queued then waits for the next prompt."""


@attrs.frozen
class CloseChat:
    """Stop all work, store what is queued, and end."""


ChatMessage: TypeAlias = (
    AnswerPrompt
    | Compact
    | Navigate
    | RunCommand
    | SetModel
    | SetThinkingLevel
    | Rename
    | Summarise
    | Abort
    | CloseChat
)


async def start_job(chat: Ref[ChatMessage], message: Ask[ChatJob[T]]) -> ChatJob[T]:
    """Send a message, and return its job. Once it is sent, a cancellation cannot leave the job without its sender."""
    await trio.lowlevel.checkpoint_if_cancelled()
    try:
        with trio.CancelScope(shield=True):
            job = await chat.ask(message)
    except ActorGone:
        raise SessionClosed from None
    return job


async def perform(chat: Ref[ChatMessage], message: Ask[ChatJob[T]]) -> T | None:
    """Send a message, and return the result of its job, or `None` if that was aborted."""
    job = await start_job(chat, message)
    return await job.outcome()
