"""The messages that wait to enter a conversation."""

from collections.abc import Sequence

import trio

from atomic.agent.entries import InputEntry
from atomic.agent.events import QueueUpdate, Show
from atomic.agent.protocol import Incoming
from atomic.agent.recorder import ConversationRecorder


def entry_for(message: Incoming) -> InputEntry:
    """Return the entry that puts a message into the conversation."""
    return InputEntry(message.text, message.id, origin="message", sender=message.sender, images=tuple(message.images))


class MessageQueue:
    """Holds steering messages and follow-ups until the turn loop takes them. It is true while it holds any."""

    def __init__(self, recorder: ConversationRecorder, show: Show) -> None:
        self._recorder = recorder
        self._show = show
        self._waiting: dict[str, Incoming] = {}
        self.changed = trio.Event()
        """It is set, and then replaced, when a message arrives."""

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def queued(self) -> Sequence[Incoming]:
        """All waiting messages, oldest first."""
        return tuple(self._waiting.values())

    @property
    def steering(self) -> list[Incoming]:
        """The messages that the model should see at its next request."""
        return [message for message in self._waiting.values() if message.when == "next_turn"]

    def knows(self, message_id: str) -> bool:
        """Tell whether a message is waiting, or is in the conversation already."""
        return message_id in self._waiting or message_id in self._recorder.branch.inputs

    def deliver(self, message: Incoming) -> None:
        """Queue a message, unless one with its id is known."""
        if not self.knows(message.id):
            self._waiting[message.id] = message
            self._show_queue()
            self.wake()

    def wake(self) -> None:
        """Wake whatever waits on `changed`."""
        self.changed.set()
        self.changed = trio.Event()

    def withdraw(self) -> Sequence[Incoming]:
        """Empty the queue, and return what it held."""
        messages = self.queued
        self._waiting = {}
        if messages:
            self._show_queue()
        return messages

    async def take(self, *, follow_up: bool = False) -> None:
        """Record the steering messages. If there are none, `follow_up` records the oldest follow-up instead."""
        if not self._waiting:
            return
        messages: Sequence[Incoming] = self.steering
        if follow_up and not messages:
            messages = self.queued[:1]
        for message in messages:
            if message.id in self._waiting:  # It may have been withdrawn while the one before was stored.
                del self._waiting[message.id]
                self._show_queue()
                await self._recorder.record(entry_for(message))

    def _show_queue(self) -> None:
        steering = tuple(message.text for message in self.steering)
        follow_ups = tuple(message.text for message in self._waiting.values() if message.when == "after")
        self._show(QueueUpdate(steering, follow_ups))
