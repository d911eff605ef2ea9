"""The messages that wait to enter a conversation."""

from collections.abc import Sequence

import trio

from atomic.agent.conversation import Conversation
from atomic.agent.entries import Input
from atomic.agent.events import QueueUpdate
from atomic.agent.protocol import Host, Incoming


class Inbox:
    def __init__(self, conversation: Conversation, host: Host) -> None:
        self._conversation, self._host = conversation, host
        self._waiting: dict[str, Incoming] = {}
        self.changed = trio.Event()
        """Set, and then replaced, when a message arrives."""

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def queued(self) -> Sequence[Incoming]:
        return tuple(self._waiting.values())

    @property
    def steering(self) -> list[Incoming]:
        return [message for message in self._waiting.values() if message.when == "next_turn"]

    def knows(self, message_id: str) -> bool:
        return message_id in self._waiting or message_id in self._conversation.branch.inputs

    def deliver(self, message: Incoming) -> None:
        if not self.knows(message.id):
            self._waiting[message.id] = message
            self._show()
            self.wake()

    def wake(self) -> None:
        self.changed.set()
        self.changed = trio.Event()

    def withdraw(self) -> Sequence[Incoming]:
        held, self._waiting = self.queued, {}
        if held:
            self._show()
        return held

    async def take(self, *, follow_up: bool = False) -> None:
        """Records the steering messages. If there are none, `follow_up` takes the oldest follow-up instead."""
        for message in self.steering or (self.queued[:1] if follow_up else ()):
            if self._waiting.pop(message.id, None):  # It may have been withdrawn while the one before was stored.
                self._show()
                entry = Input(message.text, message.id, "message", message.sender, tuple(message.images))
                await self._conversation.record(self._host, entry)

    def _show(self) -> None:
        follow_up = tuple(message.text for message in self._waiting.values() if message.when == "after")
        self._host.show(QueueUpdate(tuple(message.text for message in self.steering), follow_up))
