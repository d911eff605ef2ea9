"""An actor is a piece of work with a mailbox. Others hold its `Ref`, and never the actor."""

import abc
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import trio

M = TypeVar("M")
R = TypeVar("R")

MAILBOX_LIMIT = 1024


class ActorGone(Exception):
    """The actor ended before it read the message."""


class MailboxFull(Exception):
    """The actor is too far behind to take another message."""


class Ask(Generic[R]):
    """The base of a message whose reply is an `R`."""

    __slots__ = ()


class Actor(abc.ABC, Generic[M]):
    @abc.abstractmethod
    async def run(self) -> Any:
        """The actor's work. When it returns, the mailbox closes."""

    @abc.abstractmethod
    async def receive(self, message: M) -> Any:
        """Handles one message, beside `run` and never beside another message. What it returns is the reply."""


class _Reply:
    def __init__(self) -> None:
        self.ready = trio.Event()
        self.value: Any = None
        self.error: Exception | None = None


class Ref(Generic[M]):
    """An actor's address.

    A task reads the mailbox only while it holds messages, so an actor that nobody talks to costs no task of its own.
    """

    __slots__ = ("_actor", "_ended", "_mailbox", "_start", "alive")

    def __init__(self, actor: Actor[M], start: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self._actor, self._start = actor, start
        self._mailbox: deque[tuple[M, _Reply | None]] | None = None
        self._ended: trio.Event | None = None
        self.alive = True

    def tell(self, message: M) -> None:
        """Sends without waiting. A message to an actor that has ended is dropped."""
        if self.alive:
            self._post(message, None)

    async def ask(self, message: Ask[R]) -> R:
        """Sends, and returns or raises what the actor does. Cancelling the wait does not withdraw the message."""
        if not self.alive:
            raise ActorGone
        reply = _Reply()
        self._post(message, reply)  # type: ignore[arg-type]
        await reply.ready.wait()
        if reply.error:
            raise reply.error
        return reply.value  # type: ignore[no-any-return]

    async def ended(self) -> None:
        if self.alive:
            if self._ended is None:
                self._ended = trio.Event()
            await self._ended.wait()

    async def live(self) -> Any:
        """Runs the actor in the calling task, whose owner then supervises it by catching what it raises."""
        try:
            return await self._actor.run()
        finally:
            self.alive = False
            if self._ended is not None:
                self._ended.set()

    def _post(self, message: M, reply: _Reply | None) -> None:
        if self._mailbox is None:
            self._mailbox = deque()
            self._start(self._read)
        elif len(self._mailbox) >= MAILBOX_LIMIT:
            raise MailboxFull
        self._mailbox.append((message, reply))

    async def _read(self) -> None:
        try:
            while self._mailbox:
                await self._handle(*self._mailbox.popleft())
        finally:
            unread, self._mailbox = self._mailbox or (), None
            for _, reply in unread:
                if reply:
                    reply.error = ActorGone()
                    reply.ready.set()

    async def _handle(self, message: M, reply: _Reply | None) -> None:
        if reply is None:
            if self.alive:
                await self._actor.receive(message)
            return
        reply.error = ActorGone()
        try:
            if self.alive:
                reply.value, reply.error = await self._actor.receive(message), None
        except Exception as error:
            reply.error = error
        finally:
            reply.ready.set()
