"""The messages that wait to enter a chat's conversation.

Senders and the chat share the queue, as they share a channel. A message moves through it without a wait, so it is
always in exactly one place, and a person who takes messages back is told at once which they were.
"""

from collections import deque
from collections.abc import Callable

from atomic.actors.chat.messages import SessionBusy
from atomic.actors.chat.state import ChatState
from atomic.agent.events import QueueUpdate
from atomic.agent.protocol import Incoming
from atomic.values import limits


class ChatQueue:
    """What waits for the agent: the messages in its own inbox, and those that are held back from it."""

    def __init__(self, state: ChatState, publish: Callable[[QueueUpdate], None]) -> None:
        self._state = state
        self._publish = publish
        self.waits_for_prompt = False
        """After an abort, a failure or a hold, what is queued starts no turn by itself."""
        self.background: deque[Incoming] = deque(maxlen=limits.CHAT_QUEUED_MESSAGES)
        """What the model should know at its next request, and needs no turn for. The oldest give way."""
        self._held: list[Incoming] | None = []
        """What is kept from the agent during a hold, and until it has opened. Otherwise `None`."""
        self._closed = False
        self._confirmations: dict[str, Callable[[str], None]] = {}
        """By a message's id, whom to tell once it is in the conversation."""

    @property
    def held(self) -> bool:
        """Whether messages are kept from the agent."""
        return self._held is not None

    @property
    def messages(self) -> list[Incoming]:
        """The messages that have not entered the conversation yet."""
        in_inbox = self._state.agent.queued if self._state.agent else ()
        return [*in_inbox, *(self._held or ())]

    @property
    def needs_turn(self) -> bool:
        """Whether a message should start a turn. In a chat where nothing has been said, the user's own do not."""
        if self._state.agent is None or self.waits_for_prompt or self.held:
            return False
        return any(message.sender or self._state.log.history for message in self._state.agent.queued)

    def add(self, message: Incoming) -> None:
        """Queue a message. Raises `SessionBusy` if the queue is full."""
        if len(self.messages) >= limits.CHAT_QUEUED_MESSAGES:
            raise SessionBusy(f"{limits.CHAT_QUEUED_MESSAGES} messages are already waiting for the agent.")
        if self._held is not None:
            self._held.append(message)
            self.announce()
            return
        if message.sender is not None:
            self.waits_for_prompt = False
        self._state.live_agent().deliver(message)

    async def add_when_room(self, message: Incoming, confirm: Callable[[str], None]) -> None:
        """Queue the message of a sender that keeps it until `confirm` is given its id.

        Half of the queue stays free for the user. Once the chat is closing, this waits until it is cancelled.
        """

        def has_room(_: None) -> bool:
            return not self._closed and len(self.messages) < limits.CHAT_QUEUED_MESSAGES // 2

        await self._state.changes.until(has_room)
        if self._state.log.has_input(message.id):
            confirm(message.id)  # It was recorded, and a crash came before its sender was told.
            return
        self._confirmations[message.id] = confirm
        self.add(message)

    @property
    def awaits_confirmation(self) -> bool:
        """Whether a sender is waiting to hear that its message is in the conversation."""
        return bool(self._confirmations)

    def confirm(self, message_id: str) -> None:
        """Tell the sender of a message that it is durably in the conversation, if the sender asked to know."""
        if message_id in self._confirmations:
            self._confirmations.pop(message_id)(message_id)

    def withdraw(self) -> list[Incoming]:
        """Take back the user's messages, and return them. Messages from others stay."""
        agent = self._state.live_agent()
        in_inbox = agent.withdraw()
        for message in in_inbox:
            if message.sender:
                agent.deliver(message)
        held = self._held or []
        if held:
            self._held = [message for message in held if message.sender]
            self.announce()
        return [message for message in (*in_inbox, *held) if not message.sender]

    def hold(self) -> None:
        """Keep the user's queued messages, and all that arrive from now on, from the agent."""
        if self._held is None:
            self._held = self.withdraw()
            self.announce()

    def release(self) -> bool:
        """End the hold without starting a turn, and return whether anything was held."""
        held = self._held or []
        self._held = None
        if held and self._state.job is None:
            self.waits_for_prompt = True
        for message in held:
            self._state.live_agent().deliver(message)
        self._state.changes.touch()
        return bool(held)

    def close(self) -> None:
        """Take no more from the senders that can keep their messages."""
        self._closed = True

    def announce(self) -> None:
        """Show the queue as it now is to the chat's listeners, and wake those who wait on it."""
        steering = tuple(message.text for message in self.messages if message.when == "next_turn")
        follow_ups = tuple(message.text for message in self.messages if message.when == "after")
        self._publish(QueueUpdate(steering, follow_ups))
        self._state.changes.touch()
