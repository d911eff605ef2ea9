"""A chat's state, which only its actor changes."""

from typing import Any

import attrs

from atomic.actors.chat.log import ChatLog
from atomic.actors.chat.messages import ChatJob, SessionClosed
from atomic.actors.core import Watched
from atomic.agent.native import NativeAgent
from atomic.agent.protocol import Agent, AgentOptions, Answer
from atomic.values.errors import InvalidInput


@attrs.define(eq=False)
class ChatState:
    """What a chat has said, and what it is doing."""

    log: ChatLog
    options: AgentOptions
    agent: Agent | None = None
    """It is `None` until it has opened, and again once the chat has ended."""
    job: ChatJob[Any] | None = None
    """The job that has the conversation to itself."""
    latest_turn: ChatJob[Answer] | None = None
    """The last job that answered a prompt or took up a queued message."""
    ended: bool = False
    failure: BaseException | None = None
    """Why the agent could not open or close."""
    changes: Watched[None] = attrs.Factory(lambda: Watched(None))
    """It is touched when the chat opens or ends, when a job starts or ends, and when the queue changes."""

    def live_agent(self) -> Agent:
        """Return the agent. Raises `SessionClosed` if the chat has ended."""
        if self.agent is None:
            raise SessionClosed
        return self.agent

    def native_agent(self) -> NativeAgent:
        """Return the agent, for something that only Atomic's own can do. Raises `InvalidInput` for an external one."""
        agent = self.live_agent()
        if not isinstance(agent, NativeAgent):
            raise InvalidInput(f"This conversation is with {self.options.agent}, which does not offer that.")
        return agent
