"""Gives runs to processes of their own, since a client ends its server when it likes."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import attrs

from atomic.actors.requests import RequestOutcome
from atomic.control.commits import Change
from atomic.control.lifecycle import LifecycleEvent
from atomic.control.runtime import Runtime

Detach = Callable[[Runtime, str, dict[str, Any]], Awaitable[RequestOutcome]]
"""Resumes a run in a new process, with the options of `resume`."""


@attrs.frozen
class Handover:
    """Starts a process wherever the server would otherwise host a run itself."""

    _runtime: Runtime
    _detach: Detach

    @contextlib.asynccontextmanager
    async def waking(self) -> AsyncIterator[None]:
        """After the block, start a process for each run that an answer or a message in the block has made pending."""
        pending: set[str] = set()

        def committed(changes: list[Change]) -> None:
            for change in changes:
                if isinstance(change, LifecycleEvent) and change.target == "run" and change.status == "pending":
                    pending.add(change.run_id)

        with self._runtime.on_commits(committed):
            yield
        for run_id in pending:
            await self.wake(run_id)

    async def wake(self, run_id: str) -> None:
        """Start a process for a run that has none, unless the run has been stopped."""
        standing = await self._runtime.get_standing(run_id)
        if not standing.has_owner and standing.status in ("pending", "running", "waiting"):
            await self._detach(self._runtime, run_id, {})

    async def resume(self, run_id: str, **options: Any) -> RequestOutcome:
        """Do what `Runtime.resume` does, in a new process."""
        standing = await self._runtime.get_standing(run_id)
        if standing.is_final:  # It is refused, which needs no process.
            return await self._runtime.resume(run_id, **options)
        if options.get("cwd"):
            options["cwd"] = str(self._runtime.cwd / options["cwd"])
        return await self._detach(self._runtime, standing.run_id, options)
