"""The actor behind every mailbox. It owns the mailbox's groups, its open questions and its place in its messages."""

import functools
from collections import deque
from collections.abc import Awaitable, Callable, Iterable

import msgspec
import trio

from atomic.actors.core import Actor, Ask, Watched
from atomic.actors.core.supervisor import run_service
from atomic.intercom.storage import SessionStorage
from atomic.journal.events import Posted
from atomic.values import limits
from atomic.values.errors import InvalidInput

_MESSAGES_IN_MEMORY = 8
"""The most messages that a mailbox holds for its reader. The others wait in the journal."""


class Stored(msgspec.Struct, frozen=True):
    """The session's messages in the journal now go up to this cursor."""

    cursor: int
    message: Posted | None = None
    """The message at that cursor, if the sender is in this process. It saves reading it back."""


class Confirm(msgspec.Struct, frozen=True):
    """The session has recorded the message with this key, which now counts as read."""

    key: str


class Asked(msgspec.Struct, frozen=True):
    """A question has reached a stage, through its run."""

    question: Posted


class Answered(Ask[None], msgspec.Struct, frozen=True):
    """The question with this id has been answered."""

    question_id: str


class ListQuestions(Ask[list[Posted]], msgspec.Struct, frozen=True):
    """Return the questions that have not been answered, and whose senders still wait."""


class ListGroups(Ask[tuple[str, ...]], msgspec.Struct, frozen=True):
    """Return the mailbox's groups."""


class ChangeGroup(Ask[tuple[str, ...]], msgspec.Struct, frozen=True):
    """Join or leave a group, and return the groups."""

    group: str
    join: bool


class HasHeardFrom(Ask[bool], msgspec.Struct, frozen=True):
    """Return whether the session has read a message from this sender."""

    sender: str


class StopMailbox(msgspec.Struct, frozen=True):
    """Stop reading, and end."""


MailboxMessage = (
    Stored | Confirm | Asked | Answered | ListQuestions | ListGroups | ChangeGroup | HasHeardFrom | StopMailbox
)


class Source(msgspec.Struct, frozen=True):
    """Where a session's messages come from, and where they go. A stage has none: its run hands it its messages."""

    storage: SessionStorage
    position: int
    """The cursor after which reading starts."""
    intercept: Callable[[Posted], bool]
    """Sees each message first, and returns true for a reply that a waiting question has taken."""
    read: Callable[[int, Posted], Awaitable[None]]
    """Is given each other message, with its cursor. While it waits, later ones stay in the journal."""
    confirms: bool = False
    """Whether a message that was handed to `read` stays unread until a `Confirm` names it."""
    remembers_senders: bool = False
    """Whether `HasHeardFrom` will be asked."""


class MailboxActor(Actor[MailboxMessage]):
    """No handler waits. Only `run` does, for the journal and for the reader."""

    def __init__(
        self,
        address: str,
        groups: tuple[str, ...],
        clock: Callable[[], float],
        diagnose: Callable[[str, str], None],
        source: Source | None = None,
        questions: Iterable[Posted] = (),
    ) -> None:
        self._address = address
        self._groups = groups
        self._clock = clock
        self._diagnose = diagnose
        self._source = source
        self._questions = {question.id: question for question in questions}
        self._senders: set[str] = set()
        self._position = source.position if source else 0
        """The cursor of the last message that was handed over."""
        self._newest = Watched(0)
        """The cursor of the newest message that is known to be in the journal."""
        self._upcoming: deque[tuple[int, Posted]] = deque()
        """The messages that directly follow `_position`, with their cursors."""
        self._unconfirmed: dict[str, int] = {}
        """For each message that awaits a `Confirm`, oldest first, the cursor before it."""
        self._life = trio.CancelScope()

    async def receive(self, message: MailboxMessage) -> object:
        match message:
            case Stored(cursor, posted):
                self._note_stored(cursor, posted)
            case Confirm(key):
                self._unconfirmed.pop(key, None)
                self._mark_read()
            case Asked(question):
                self._questions[question.id] = question
            case Answered(question_id):
                self._questions.pop(question_id, None)
            case ListQuestions():
                now = self._clock()
                self._questions = {key: each for key, each in self._questions.items() if (each.until or 0) > now}
                return list(self._questions.values())
            case ListGroups():
                return self._groups
            case ChangeGroup(group, join):
                return self._change_group(group, join=join)
            case HasHeardFrom(sender):
                return sender in self._senders
            case StopMailbox():
                self._life.cancel()
        return None

    def _change_group(self, group: str, *, join: bool) -> tuple[str, ...]:
        groups = [each for each in self._groups if each != group]
        if join:
            groups.append(group)
        if len(groups) > limits.SESSION_GROUPS:
            raise InvalidInput(f"A session may be in {limits.SESSION_GROUPS} groups. Leave one first.")
        self._groups = tuple(groups)
        return self._groups

    def _note_stored(self, cursor: int, message: Posted | None) -> None:
        previous = self._upcoming[-1][0] if self._upcoming else self._position
        if message and cursor == previous + 1 and len(self._upcoming) < _MESSAGES_IN_MEMORY:
            self._upcoming.append((cursor, message))
        if cursor > self._newest.value:
            self._newest.set(cursor)

    async def run(self) -> None:
        """Hand over messages until the mailbox closes. After a failure, that starts again at the same message."""
        with self._life:
            if self._source:
                hand_over = functools.partial(self._hand_over_forever, self._source)
                await run_service(f"the mailbox of {self._address}", hand_over, self._diagnose)
            await trio.sleep_forever()

    async def _hand_over_forever(self, source: Source) -> None:
        while True:
            while self._newest.value <= self._position:
                await self._newest.changed()
            if not self._upcoming:
                await self._load_upcoming(source)
            if self._upcoming:
                cursor, message = self._upcoming[0]
                await self._hand_over(source, cursor, message)
                self._upcoming.popleft()
                self._position = cursor
            self._mark_read()

    async def _load_upcoming(self, source: Source) -> None:
        newest = self._newest.value
        read = functools.partial(source.storage.read, self._address, self._position, _MESSAGES_IN_MEMORY)
        self._upcoming = deque(await source.storage.when_available(read))
        if not self._upcoming:  # They have all expired.
            self._position = newest

    async def _hand_over(self, source: Source, cursor: int, message: Posted) -> None:
        if source.remembers_senders:
            self._senders.add(message.sender)
        if message.until is not None:
            self._questions[message.id] = message
        if source.intercept(message):
            return
        if source.confirms:
            self._unconfirmed[message.key] = self._position
        await source.read(cursor, message)

    def _mark_read(self) -> None:
        if self._source:
            before_oldest_unconfirmed = next(iter(self._unconfirmed.values()), self._position)
            self._source.storage.mark_read(self._address, before_oldest_unconfirmed)
