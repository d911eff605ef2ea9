"""Keeps an external agent's program and session running from one turn to the next."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import attrs
import trio

from atomic.agent.external.session import AcpSession, TurnEvent
from atomic.agent.tools.protocol import Tool
from atomic.models.protocol import ToolSpec
from atomic.values.errors import AtomicError
from atomic.values.reasons import first_error
from atomic.values.records import Json

_BUFFERED_EVENTS = 64


@attrs.frozen
class _Running:
    session: AcpSession
    specs: list[ToolSpec]
    nursery: trio.Nursery
    gone: trio.Event


class SessionKeeper:
    """Starts a session when one is first needed, and again after it was closed."""

    def __init__(
        self,
        nursery: trio.Nursery,
        new_session: Callable[[], AcpSession],
        while_starting: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """The program runs in `nursery`. `while_starting` gives a block that shows people what is taking the time."""
        self._nursery = nursery
        self._new_session = new_session
        self._while_starting = while_starting
        self._running: _Running | None = None

    async def open(self, tools: Sequence[Tool]) -> AcpSession:
        """Return a running session that has these tools.

        Agents read the list of tools only once, so a prompt with another schema starts the program again.
        """
        if self._running and self._running.specs == [tool.spec for tool in tools]:
            return self._running.session
        await self.close()
        session = self._new_session()
        try:
            with self._while_starting():
                servers_or_error = await self._nursery.start(self._keep_running, session, tools)
                if isinstance(servers_or_error, BaseException):
                    raise servers_or_error
                await session.begin(servers_or_error)
        except BaseException:
            await self.close()
            raise
        return session

    async def _keep_running(
        self, session: AcpSession, tools: Sequence[Tool], task_status: trio.TaskStatus[Any]
    ) -> None:
        gone = trio.Event()
        try:
            with trio.CancelScope() as scope:
                async with session.running(tools) as servers, trio.open_nursery() as nursery:
                    # From here on only `close` ends the program, so that a cancelled turn can still hear its cost.
                    scope.shield = True
                    self._running = _Running(session, [tool.spec for tool in tools], nursery, gone)
                    task_status.started(servers)
                    await trio.sleep_forever()
        except* AtomicError as failed:
            task_status.started(first_error(failed))
        finally:
            gone.set()

    def start_turn(self, content: list[Json]) -> trio.MemoryReceiveChannel[TurnEvent]:
        """Send the open session a prompt, and return the turn's events. The turn outlives a cancelled caller."""
        assert self._running
        sender, events = trio.open_memory_channel[TurnEvent](_BUFFERED_EVENTS)
        self._running.nursery.start_soon(self._running.session.prompt, content, sender)
        return events

    async def close(self) -> None:
        """End the program, and return when it and all that it started are gone, even if the caller is cancelled."""
        if self._running:
            self._running.nursery.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                await self._running.gone.wait()
        self._running = None
