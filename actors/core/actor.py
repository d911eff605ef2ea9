"""An actor is a piece of work with a mailbox. Others hold its `Ref`, and never the actor."""

import abc
import functools
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import trio

M = TypeVar("M")
R = TypeVar("R")

MAILBOX_LIMIT = 1024
"""The number of unread messages at which `Ref.ask` waits for room."""


class ActorGone(Exception):
    """The actor ended before it had dealt with the message."""


class Ask(Generic[R]):
    """The base of a message whose reply is an `R`."""

    __slots__ = ()


class Later:
    """What a handler returns when its reply needs slow work, so that the next message does not wait for it.

    `work` runs in a task of its own, and its result or its error is the reply. It is skipped if nobody asked for one.
    """

    __slots__ = ("work",)

    def __init__(self, work: Callable[[], Awaitable[object]]) -> None:
        self.work = work


class Actor(abc.ABC, Generic[M]):
    """A piece of work that owns its state. Others change that state only by sending it messages."""

    __slots__ = ()

    @abc.abstractmethod
    async def run(self) -> Any:
        """Do the actor's work. When this returns, the mailbox closes."""

    @abc.abstractmethod
    async def receive(self, message: M) -> Any:
        """Handle one message, and return the reply or a `Later`.

        It runs beside `run`, and never beside another message, so it must not wait for anything slow.
        """


class PendingReply(Generic[R]):
    """The reply to a message, which may not have come yet."""

    __slots__ = ("_error", "_ready", "_value")

    _value: R

    def __init__(self) -> None:
        self._ready = trio.Event()
        self._error: Exception | None = None

    async def wait(self) -> R:
        """Return what the actor replied, or raise what it raised. Raises `ActorGone` if it ended first."""
        await self._ready.wait()
        if self._error is not None:
            raise self._error
        return self._value

    def _give(self, value: R) -> None:
        self._value = value
        self._ready.set()

    def _fail(self, error: Exception) -> None:
        self._error = error
        self._ready.set()


class Ref(Generic[M]):
    """An actor's address.

    A task reads the mailbox only while it holds messages, so an actor that nobody talks to costs no task of its own.
    """

    __slots__ = ("_actor", "_ended", "_mailbox", "_room", "_start")

    def __init__(self, actor: Actor[M], start: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self._actor: Actor[M] | None = actor
        """`None` once the actor has ended."""
        self._start = start
        self._mailbox: deque[tuple[M, PendingReply[Any] | None]] | None = None
        self._room: trio.lowlevel.ParkingLot | None = None
        self._ended: trio.Event | None = None

    @property
    def alive(self) -> bool:
        """Whether the actor has yet to end."""
        return self._actor is not None

    def tell(self, message: M) -> None:
        """Send a message that needs no reply. One to an actor that has ended is dropped.

        This cannot wait for room, so it is for a sender whose messages are bounded in some other way.
        """
        if self.alive:
            self._post(message, None)

    def send(self, message: Ask[R]) -> PendingReply[R]:
        """Send a message at once, as `tell` does, and return its reply for the sender to wait for later."""
        reply = PendingReply[R]()
        if self.alive:
            self._post(message, reply)  # type: ignore[arg-type]
        else:
            reply._fail(ActorGone())
        return reply

    async def ask(self, message: Ask[R]) -> R:
        """Wait for room in the mailbox, send the message, and return what the actor replies or raise what it raises.

        Raises `ActorGone` if the actor ends first. Cancelling the wait for the reply does not withdraw the message.
        """
        while self._mailbox is not None and len(self._mailbox) >= MAILBOX_LIMIT:
            if self._room is None:
                self._room = trio.lowlevel.ParkingLot()
            await self._room.park()
        return await self.send(message).wait()

    async def ended(self) -> None:
        """Wait until the actor has ended."""
        if self.alive:
            if self._ended is None:
                self._ended = trio.Event()
            await self._ended.wait()

    async def live(self) -> Any:
        """Run the actor in the calling task, and return its result. The caller supervises it by catching its error."""
        assert self._actor is not None
        try:
            return await self._actor.run()
        finally:
            self._actor = None
            if self._ended is not None:
                self._ended.set()

    def _post(self, message: M, reply: PendingReply[Any] | None) -> None:
        if self._mailbox is None:
            self._start(self._read)
            self._mailbox = deque()
        self._mailbox.append((message, reply))

    async def _read(self) -> None:
        try:
            while self._mailbox:
                message, reply = self._mailbox.popleft()
                if self._room:
                    self._room.unpark()
                if reply is not None:
                    await self._answer(reply, functools.partial(self._handle, message))
                elif self._actor is not None:
                    await self._actor.receive(message)
        finally:
            unread = self._mailbox or ()
            self._mailbox = None
            for _, reply in unread:
                if reply is not None:
                    reply._fail(ActorGone())
            if self._room:
                self._room.unpark_all()

    async def _handle(self, message: M) -> object:
        if self._actor is None:
            raise ActorGone
        return await self._actor.receive(message)

    async def _answer(self, reply: PendingReply[Any], work: Callable[[], Awaitable[object]]) -> None:
        try:
            value = await work()
        except Exception as error:
            reply._fail(error)
        except BaseException:
            reply._fail(ActorGone())
            raise
        else:
            if isinstance(value, Later):
                self._start(functools.partial(self._answer, reply, value.work))
            else:
                reply._give(value)
