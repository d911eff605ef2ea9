"""Adds entries to an open agent's conversation, and has its owner store them."""

import msgspec

from atomic.agent.branch import ConversationBranch
from atomic.agent.conversation import Conversation, announcement
from atomic.agent.entries import Entry, WrapUp
from atomic.agent.protocol import AgentOwner
from atomic.values.messages import AssistantMessage
from atomic.values.usage import Usage


class ConversationRecorder(msgspec.Struct, frozen=True):
    """The one way in which an agent changes its conversation, so that memory and storage hold the same entries."""

    conversation: Conversation
    _owner: AgentOwner

    @property
    def branch(self) -> ConversationBranch:
        """The active branch. Moving to another entry replaces it, so do not keep it across prompts."""
        return self.conversation.branch

    async def record(self, entry: Entry, *, usage: Usage | None = None, model: str | None = None) -> None:
        """Append an entry, show its message if it has one, and return once it is durable.

        `usage` is charged to `model` in the same commit. A reply of the model brings its own. Cancelling the call does
        not withdraw the entry.
        """
        reply = entry.message if isinstance(entry, WrapUp) else entry
        if isinstance(reply, AssistantMessage):
            usage = reply.usage
            model = reply.model
        stored = self.conversation.add(entry)
        try:
            await self._owner.record(stored, usage=usage, model=model)
        finally:
            event = announcement(entry)
            if event:
                self._owner.show(event)
