"""This user's sessions and their messages, in the journal's store. Every change goes through the journal's writer."""

import contextlib
import os
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import trio

from atomic.actors.core import Watched
from atomic.actors.journal_writer import JournalWriter, in_thread
from atomic.intercom.errors import Undeliverable
from atomic.journal.encoding import decode_events, encode_event
from atomic.journal.events import Posted
from atomic.journal.mailboxes import (
    Added,
    AddMessage,
    CloseMailbox,
    CloseQuestion,
    ExpireMail,
    MailChange,
    MailResult,
    MarkRead,
    OpenMailbox,
    SetGroups,
    StoredMailbox,
    StoredMessage,
)
from atomic.journal.migrations.intercom_file import import_intercom_file
from atomic.journal.store import Owner
from atomic.values import limits
from atomic.values.errors import WorkflowRunStorageError
from atomic.values.settings import atomic_home

T = TypeVar("T")

_RETRY_SECONDS = 0.5
"""The time between two tries to reach a journal that is away."""
_POSITION_DELAY = 0.1
"""Seconds for which a reading position waits for a commit to share, before it gets one of its own."""
_EXPIRY_INTERVAL = 3600.0


def name_is_taken(name: str) -> Undeliverable:
    """Return the error for a session that cannot have its name."""
    return Undeliverable(f"Another session is named {name!r}. Choose another name.")


def _scope_in(folder: Path) -> str:
    """Return the random id that sets this user's sessions apart from others' in a shared journal.

    It is kept in the home folder. A host's name would not do, since a laptop's or a container's can change.
    """
    path = folder / "scope"
    try:
        if not path.exists():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=folder) as draft:
                draft.write(os.urandom(8).hex())
                draft.flush()
                os.fsync(draft.fileno())
                with contextlib.suppress(FileExistsError):  # Another process was first.
                    os.link(draft.name, path)
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        scope = path.read_bytes().strip()
    except OSError as error:
        raise WorkflowRunStorageError(f"Cannot open Intercom's file {path}: {error}.") from error
    if not scope.isalnum():
        raise WorkflowRunStorageError(f"Intercom's file {path} is damaged. Restore it, or remove it to start afresh.")
    return scope.decode()


def _decode(bodies: list[bytes]) -> list[Posted]:
    return [event for event in decode_events(bodies) if isinstance(event, Posted)]


def _stored(message: Posted) -> StoredMessage:
    return StoredMessage(message.sender, message.id, message.at, encode_event(message), message.until or 0.0)


class SessionStorage:
    """Reads and writes sessions' mail. A write returns once it is synced, or raises `WorkflowRunStorageError`."""

    def __init__(
        self, writer: JournalWriter, owner: Owner, clock: Callable[[], float], diagnose: Callable[[str, str], None]
    ) -> None:
        self._writer = writer
        self._store = writer.store
        self._owner = owner
        self._clock = clock
        self._diagnose = diagnose
        self._scope_id: str | None = None
        self._preparing = trio.Lock()
        self._next_expiry = 0.0
        self._positions: Watched[dict[str, int]] = Watched({})
        """How far each session has read, where the journal does not have that yet."""

    async def _scope(self) -> str:
        """Return this user's scope. The first call also brings the user's stored mail up to date."""
        if self._scope_id is None:
            async with self._preparing:
                if self._scope_id is None:
                    scope = await self._prepare()
                    await self._expire(scope)
                    self._scope_id = scope
        assert self._scope_id is not None
        return self._scope_id

    async def _prepare(self) -> str:
        if self._store.location == ":memory:":
            return "memory"
        folder = atomic_home() / "intercom"
        scope = await in_thread(_scope_in, folder)
        if warning := await in_thread(import_intercom_file, self._store, folder, scope, self._owner):
            self._diagnose("intercom", warning)
        return scope

    async def _expire(self, scope: str) -> None:
        self._next_expiry = self._clock() + _EXPIRY_INTERVAL
        await self._writer.write_mail(scope, self._owner, [ExpireMail(self._clock())])

    async def when_available(self, work: Callable[[], Awaitable[T]]) -> T:
        """Return the result of some work on the journal, trying again for as long as the journal is away.

        An outage is foreseen, so it is reported once and spends none of a service's restarts.
        """
        is_reported = False
        while True:
            try:
                return await work()
            except WorkflowRunStorageError as error:
                if not is_reported:
                    is_reported = True
                    self._diagnose("intercom", str(error))
            await trio.sleep(_RETRY_SECONDS)

    # Writing.

    async def _write(self, *changes: MailChange) -> list[MailResult]:
        """Commit the changes, behind the reading positions that are waiting, and return the changes' results."""
        scope = self._scope_id or await self._scope()
        positions = self._positions.value
        self._positions.value = {}
        marks = [MarkRead(name, cursor) for name, cursor in positions.items()]
        try:
            results = await self._writer.write_mail(scope, self._owner, [*marks, *changes])
        except WorkflowRunStorageError:
            self._positions.set(positions | self._positions.value)
            raise
        return results[len(marks) :]

    async def flush(self) -> None:
        """Wait until every change that has been queued is committed."""
        await self._write()

    def mark_read(self, name: str, cursor: int) -> None:
        """Note how far a session has read. The next commit records it."""
        self._positions.value[name] = cursor
        self._positions.touch()

    async def commit_positions_forever(self) -> None:
        """Commit reading positions when nothing else does, since senders count a mailbox's unread messages by them."""
        while True:
            await self._positions.until(bool)
            await trio.sleep(_POSITION_DELAY)
            # The positions are kept for the next try, and each sender is told of its own failure.
            with contextlib.suppress(WorkflowRunStorageError):
                if self._positions.value:
                    await self.flush()
                if self._clock() >= self._next_expiry:
                    await self._expire(await self._scope())

    async def open_mailbox(self, wanted: StoredMailbox) -> StoredMailbox:
        """Take the name for this runtime, and return its mailbox. Raises `Undeliverable` if it is another's."""
        [result] = await self._write(OpenMailbox(wanted))
        if not isinstance(result, StoredMailbox):
            raise name_is_taken(wanted.name)
        return result

    async def close_mailbox(self, name: str, *, delete: bool) -> None:
        """Mark the session as offline, or delete it with its messages."""
        if self._scope_id is not None:
            await self._write(CloseMailbox(name, self._clock(), delete))

    async def set_groups(self, name: str, groups: tuple[str, ...]) -> None:
        """Replace the session's groups."""
        await self._write(SetGroups(name, groups))

    async def close_question(self, name: str, question: Posted) -> None:
        """Record that the session has answered the question."""
        await self._write(CloseQuestion(name, question.sender, question.id))

    async def add(self, name: str, message: Posted) -> Added:
        """Store a message for the session, unless it has it. Raises `Undeliverable` if it is unknown or full."""
        [result] = await self._write(AddMessage(name, _stored(message)))
        if isinstance(result, Added):
            return result
        if result == "full":
            raise Undeliverable(f"{name} has {limits.UNREAD_MESSAGES} unread messages. Nothing was sent.")
        raise Undeliverable(f"No session is named {name[:200]!r}.")

    async def keep_reply(self, name: str, reply: Posted) -> None:
        """Store a reply that the session already has, so that `find` returns it when the question is asked again."""
        await self._write(AddMessage(name, _stored(reply), deliver=False))

    # Reading.

    async def read(self, name: str, after: int, limit: int) -> list[tuple[int, Posted]]:
        """Return the session's messages after this cursor, oldest first, each with its own cursor."""
        rows = await in_thread(self._store.read_mail, await self._scope(), name, after, limit)
        return list(zip([cursor for cursor, _ in rows], _decode([body for _, body in rows]), strict=True))

    async def find(self, name: str, sender: str, message_id: str) -> Posted | None:
        """Return the session's message with this sender and id, if it has one."""
        body = await in_thread(self._store.find_mail, await self._scope(), name, sender, message_id)
        if body is None:
            return None
        return _decode([body])[0]

    async def open_questions(self, name: str) -> list[Posted]:
        """Return the questions that the session has not answered, and whose senders still wait."""
        return _decode(await in_thread(self._store.open_questions, await self._scope(), name, self._clock()))

    async def mailboxes(self, name: str | None = None) -> list[StoredMailbox]:
        """Return all of this user's sessions, or the one with this name."""
        return await in_thread(self._store.mailboxes, await self._scope(), name)

    async def unread(self) -> dict[str, int]:
        """Return the newest cursor of each session of this runtime that has unread messages."""
        return await in_thread(self._store.unread_mail, await self._scope(), self._owner)
