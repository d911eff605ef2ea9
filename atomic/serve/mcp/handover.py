"""Gives runs to processes of their own, since a client ends its server when it likes."""

import contextlib
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from typing import Any

import attrs
import trio

from atomic.actors.requests import Outcome
from atomic.control.runtime import Runtime
from atomic.journal.events import Event, RunChanged
from atomic.journal.state import RunState
from atomic.values.budget import Budget
from atomic.values.errors import WorkflowRunControlError
from atomic.values.records import load


@attrs.frozen
class Handover:
    _runtime: Runtime
    _packages: Sequence[str]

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

        async def is_due() -> bool:
            state, owner = await self._runtime.host.state_of(run_id)
            return not owner and state.status in ("pending", "running", "waiting")

        try:
            if await is_due():
                await self._detach(run_id, {})
        except WorkflowRunControlError:
            if await is_due():  # Or else a worker took it first, which is as good.
                raise

    async def resume(self, run_id: str, **request: Any) -> Outcome:
        state, _ = await self._runtime.host.state_of(run_id)
        files = [choice for choice in ("restore", "keep") if request.get(f"{choice}_files")]
        if state.final or len(files) > 1:  # The operation refuses these, with its own codes.
            return await self._runtime.resume(run_id, **request)
        budget = request.get("budget") or Budget()
        options = {f"max-{cap}": getattr(budget, cap) for cap in ("cost", "tokens", "duration")}
        options |= {"stage": request.get("stage_id"), "message": request.get("message"), "cwd": request.get("cwd")}
        await self._detach(state.run_id, options | {"files": min(files, default=None)})
        return Outcome("resume", state.run_id, "running", f"Run {state.run_id[:8]} is running.", "running")

    async def _detach(self, run_id: str, options: dict[str, object]) -> None:
        """The command exits, so the run's process is no descendant of the server. Some clients kill all of those."""
        host = self._runtime.host
        flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
        flags += [f"--extension={package}" for package in self._packages]
        with trio.CancelScope(shield=True):
            done = await trio.run_process(
                [sys.executable, "-P", "-m", "atomic", "resume", run_id, "--detach", "--json", *flags],
                stdin=subprocess.DEVNULL,
                capture_stdout=True,
                capture_stderr=True,
                check=False,
                cwd=host.cwd,
                env=os.environ | {"ATOMIC_WORKFLOW_JOURNAL_PATH": host.store.address},
                start_new_session=True,
            )
        if done.returncode:
            said = load(done.stdout)["error"]["message"] if done.stdout else done.stderr.decode(errors="replace")
            raise WorkflowRunControlError(said.strip(), run_id)
