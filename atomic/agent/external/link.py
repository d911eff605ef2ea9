"""Keeps an agent's program running from one turn to the next, and serves it the stage's tools."""

import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs
import trio

from atomic.agent.desk import Desk
from atomic.agent.external.launch import Launch
from atomic.agent.external.session import Session
from atomic.agent.external.table import Row
from atomic.agent.mcp.server import outcome
from atomic.agent.tools import structured
from atomic.agent.tools.protocol import Call, Output, Tool
from atomic.models.protocol import ToolSpec
from atomic.values.errors import AtomicError
from atomic.values.reasons import first_error
from atomic.values.records import Json


@attrs.frozen
class _Served:
    spec: ToolSpec
    run: Callable[[str, Call], Awaitable[Output]]
    concurrent: bool = True

    async def __call__(self, call: Call) -> Output:
        return await self.run(self.spec.name, call)


@attrs.define
class _Running:
    session: Session
    specs: list[ToolSpec]
    nursery: trio.Nursery
    gone: trio.Event


class Link:
    def __init__(self, desk: Desk, row: Row, launch: Launch, nursery: trio.Nursery) -> None:
        self._desk, self.row, self._launch, self._nursery = desk, row, launch, nursery
        self._running: _Running | None = None
        self._tools: Mapping[str, Tool] = {}
        self._alone = trio.StrictFIFOLock()
        self._calls, self._last_call = 0, -math.inf
        self.told: int | None = None
        """How many of the conversation's messages the program has had. `None` until its first turn has ended."""
        self.handed_in: Json = None
        """The arguments of the result that was accepted in this turn."""
        self.rejected: list[str] = []

    @property
    def last_call(self) -> float:
        """When the agent last waited for one of the stage's tools."""
        return math.inf if self._calls else self._last_call

    async def open(self, tools: Mapping[str, Tool]) -> Session:
        """Agents read the list of tools once, so a prompt with another schema starts the program again."""
        self._tools, specs = tools, [tool.spec for tool in tools.values()]
        if self._running and self._running.specs == specs:
            return self._running.session
        await self.close()
        session = Session(self._desk, self.row, self._launch)
        try:
            with self._desk.starting(f"starting {self._desk.options.agent}"):
                if isinstance(servers := await self._nursery.start(self._keep, session, specs), BaseException):
                    raise servers
                await session.begin(servers)
        except BaseException:
            await self.close()
            raise
        return session

    async def _keep(self, session: Session, specs: list[ToolSpec], task_status: trio.TaskStatus[Any]) -> None:
        """Once it runs, only `close` ends the program, so that a cancelled turn can still hear what it cost."""
        gone, served = trio.Event(), [_Served(spec, self._call) for spec in specs]
        try:
            with trio.CancelScope() as whole:
                async with session.running(served) as servers, trio.open_nursery() as nursery:
                    whole.shield = True
                    self._running = _Running(session, specs, nursery, gone)
                    task_status.started(servers)
                    await trio.sleep_forever()
        except* AtomicError as failed:
            task_status.started(first_error(failed))
        finally:
            gone.set()

    def start_soon(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        assert self._running
        self._running.nursery.start_soon(work, *arguments)

    async def close(self) -> None:
        """Returns when the program and all that it started are gone."""
        if running := self._running:
            running.nursery.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                await running.gone.wait()
        self._running = self.told = None

    async def _call(self, name: str, call: Call) -> Output:
        tool = self._tools[name]
        self._calls += 1
        try:
            if tool.concurrent:
                return await tool(call)
            async with self._alone:
                output = await outcome(tool(call))
        finally:
            self._calls, self._last_call = self._calls - 1, trio.current_time()
        if name == structured.NAME and output.is_error:
            self.rejected.append(output.text)
        elif name == structured.NAME:
            self.handed_in = call.arguments
        return output
