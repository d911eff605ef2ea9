"""What a chat shows of itself. Reading it never waits for the actor, and changes nothing."""

from pathlib import Path

import attrs

from atomic.actors.chat.messages import ChatJob
from atomic.actors.chat.queue import ChatQueue
from atomic.actors.chat.state import ChatState
from atomic.agent.conversation import Conversation
from atomic.agent.native import NativeAgent
from atomic.agent.protocol import Answer
from atomic.agent.tools.subagent import Subagents
from atomic.agent.tools.tasks import Tasks
from atomic.journal.chats import SessionInfo, StoredChat
from atomic.models.protocol import Effort


@attrs.frozen
class ContextUse:
    """How much of the model's context the next request takes."""

    tokens: int
    window: int | None
    """The most that the model takes, if that is known."""


@attrs.frozen
class ChatView:
    """A chat as it is now. `Session` offers its members to users."""

    _state: ChatState
    _queue: ChatQueue

    @property
    def info(self) -> SessionInfo:
        """The chat's id, name and usage."""
        return self._state.log.info

    @property
    def cwd(self) -> Path:
        """The folder in which the agent works."""
        return self._state.options.cwd

    @property
    def is_external(self) -> bool:
        """Whether the agent is another program, and not Atomic's own."""
        return bool(self._state.options.agent)

    @property
    def entry_count(self) -> int:
        """How many entries the conversation has, on all branches."""
        return len(self._state.log.history)

    def copy(self) -> StoredChat:
        """Return the chat's description and entries as they are now."""
        return StoredChat(self.info, list(self._state.log.history))

    @property
    def conversation(self) -> Conversation:
        """The conversation, which can still be read after the chat has ended."""
        if isinstance(self._state.agent, NativeAgent):
            return self._state.agent.conversation
        return Conversation(self._state.log.history)

    @property
    def latest_turn(self) -> ChatJob[Answer] | None:
        """The last job that answered a prompt or took up a queued message."""
        return self._state.latest_turn

    @property
    def failure(self) -> BaseException | None:
        """Why the agent could not open or close."""
        return self._state.failure

    @property
    def busy(self) -> bool:
        """Whether a job is under way, or a queued message is about to start one."""
        return self._state.job is not None or self._queue.needs_turn

    async def wait_until_open(self) -> None:
        """Wait until the agent has opened, or raise the reason why it could not."""
        await self._state.changes.until(lambda _: self._state.agent or self._state.ended)
        if self.failure:
            raise self.failure

    async def wait_until_idle(self) -> None:
        """Wait until the chat is no longer `busy`."""
        await self._state.changes.until(lambda _: not self.busy)

    @property
    def model(self) -> str | None:
        """The name of the model, or of the external agent. It is `None` while no model is chosen."""
        if self.is_external:
            return self._state.options.agent
        model = self._state.native_agent().model
        return model.name if model else None

    @property
    def thinking_level(self) -> Effort | None:
        """How hard the model is asked to think. It is `None` for an external agent."""
        return None if self.is_external else self._state.native_agent().thinking_level

    @property
    def context(self) -> ContextUse:
        """How full the model's context is. Nothing is known of an external agent's."""
        if self.is_external:
            return ContextUse(0, None)
        agent = self._state.native_agent()
        model = agent.model
        return ContextUse(agent.conversation.branch.tokens, model.context_window if model else None)

    @property
    def tools(self) -> list[str]:
        """The names of the agent's tools. Those of an external agent are not known."""
        return [] if self.is_external else list(self._state.native_agent().tools)

    @property
    def tasks(self) -> Tasks:
        """The shell commands of Atomic's own agent."""
        tasks = self._state.native_agent().tasks
        assert tasks is not None  # Only a subagent has none.
        return tasks

    @property
    def subagents(self) -> Subagents:
        """The subagents of Atomic's own agent."""
        return self._state.native_agent().subagents
