"""Hands a run's messages to a stage's agent, and records a receipt for each."""

from collections.abc import Callable

from atomic.actors.journal_writer import RunLog
from atomic.agent.entries import delivered_message_id
from atomic.agent.protocol import Agent, Incoming
from atomic.journal import mail
from atomic.journal.events import Posted, Received, ReplyKept
from atomic.journal.state import Node


def incoming(message: Posted) -> Incoming:
    """Return the message as an agent reads it."""
    parts = [message.message]
    parts += [f"<attachment name={each['name']!r}>\n{each['content']}\n</attachment>" for each in message.attachments]
    if message.until is not None:
        parts.append(f'The sender waits. Answer with the intercom tool: action "reply", replyTo "{message.id}".')
    elif message.reply_to:
        parts.insert(0, f"About your message {message.reply_to}:")
    return Incoming(message.key, "\n\n".join(parts), sender=message.sender)


class StageMail:
    """The messages of a run that are for one stage, while its agent is open."""

    def __init__(self, log: RunLog, node: Node, group: str, clock: Callable[[], float]) -> None:
        self.state = log.state
        self.node = node
        self.group = group
        self._log = log
        self._clock = clock
        self._unread: set[str] = set()
        """The keys of the messages that the agent has been given, and has not yet put in its conversation."""

    def connect(self, agent: Agent, take: Callable[[Posted], bool]) -> None:
        """Offer the agent the messages that came before it opened.

        `take` sees each message first, and returns true for a reply that a waiting question has taken.
        """
        self._agent = agent
        self._take = take
        for message in self.state.posts.values():
            if mail.is_for(self.state, message, self.node):
                self.offer(message)

    def offer(self, message: Posted) -> None:
        """Give a committed message to the agent, unless it has had it."""
        receipt = self.state.receipts.get(message.key, {}).get(self.node.index)
        if receipt == "answered" or message.key in self._unread:
            return
        if self._take(message):
            self.receipt(message.key)
        elif not receipt:
            self._unread.add(message.key)
            self._agent.deliver(incoming(message))
            # An agent does not queue a message that is already in the conversation that it took over.
            if all(each.id != message.key for each in reversed(self._agent.queued)):
                self.receipt(message.key)

    def recorded(self, entry: bytes) -> None:
        """Add a receipt if this entry puts a message in the conversation, so that the two share a commit."""
        if self._unread:
            key = delivered_message_id(entry)
            if key is not None and key in self._unread:
                self.receipt(key)

    async def keep(self, question: Posted, reply: Posted) -> None:
        """Record a reply in the run, for an asker that has no mailbox on this machine."""
        self._log.append(ReplyKept(self._clock(), question.key, reply))
        await self._log.flushed()

    def receipt(self, key: str, *, answered: bool = False) -> None:
        """Record that the stage has read, or has answered, the message with this key."""
        self._unread.discard(key)
        self._log.append(Received(self._clock(), self.node.index, key, answered))
