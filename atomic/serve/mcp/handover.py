"""Gives runs to processes of their own, since a client ends its server when it likes."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import attrs

from atomic.actors.requests import Outcome
from atomic.control.runtime import Runtime
from atomic.journal.events import Event, RunChanged
from atomic.journal.state import RunState

Detach = Callable[[Runtime, str, dict[str, Any]], Awaitable[Outcome]]
"""Resumes a run in a new process, with the options of `resume`."""


@attrs.frozen
class Handover:
    _runtime: Runtime
    _detach: Detach

    @contextlib.asynccontextmanager
    async def waking(self) -> AsyncIterator[None]:
        """An answer or a message given in the block continues a waiting run that has lost its process."""
        woken: set[str] = set()

        def committed(state: RunState, events: list[Event]) -> None:
            if any(isinstance(event, RunChanged) for event in events) and state.status == "pending":
                woken.add(state.run_id)

        with self._runtime.host.watching(committed):
            yield
        for run_id in woken:
            await self.wake(run_id)

    async def wake(self, run_id: str) -> None:
        """Starts a process for a run that has none, unless it has been stopped."""
        state, owner = await self._runtime.host.state_of(run_id)
        if not owner and state.status in ("pending", "running", "waiting"):
            await self._detach(self._runtime, run_id, {})

    async def resume(self, run_id: str, **request: Any) -> Outcome:
        state, _ = await self._runtime.host.state_of(run_id)
        if state.final:  # It is refused, which needs no process.
            return await self._runtime.resume(run_id, **request)
        if cwd := request.get("cwd"):
            request["cwd"] = str(self._runtime.host.cwd / cwd)
        return await self._detach(self._runtime, state.run_id, request)
