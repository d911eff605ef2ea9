"""One run for each row. The journal is a batch's only record: a row's launch key finds its run again."""

import contextlib
import inspect
import math
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import attrs
import trio

from atomic.actors.core import Watched
from atomic.actors.journal_writer import in_thread, read_state
from atomic.authoring.definition import workflow
from atomic.authoring.options import whole
from atomic.batch.checked import CheckedRow, CheckedRows, digest
from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.journal.statuses import RunStatus
from atomic.values.budget import Budget
from atomic.values.errors import WorkflowRunNotResumableError, WorkflowRunOwnershipError
from atomic.values.terminal import dollars, duration
from atomic.values.usage import NO_USAGE, Usage

LONGEST_BLOCK = 3600
"""Seconds that a row keeps its place for, while it waits for a rate limit to clear."""
_MOST_HELD = 500
"""Runs kept in memory behind a slow row. Those further on are read from the journal when their turn comes."""

OnRun = Callable[[int, RunView], object]
"""Is given each row's number and run, in row order. It may be async."""


@attrs.define
class BatchResult:
    rows: int
    statuses: Counter[RunStatus] = attrs.Factory(Counter)
    """A row that was not started counts as `pending`."""
    earlier: int = 0
    """The rows that had finished before this call."""
    usage: Usage = NO_USAGE
    """Of the whole batch, across calls."""
    stopped: str | None = None
    """Why it began no more work, if it did stop."""
    runs: list[RunView] = attrs.Factory(list)
    """In row order. Empty if they went to `on_run`."""

    @property
    def completed(self) -> bool:
        return self.statuses["completed"] + self.statuses["skipped"] == self.rows


@workflow
async def batch_restart(ctx: Any) -> None:
    """Marks that a batch was started over. Its rows' keys hold this run's id from then on."""


class Batch:
    """It needs a runtime to itself, since all that the runtime spends counts against its budget."""

    def __init__(
        self, runtime: Runtime, checked: CheckedRows, budget: Budget | None, model: str | None, agent: str | None
    ) -> None:
        self._runtime, self._rows, self.budget = runtime, checked, budget or Budget()
        self._model, self._agent, self._prefix = model, agent, ""
        self.result = BatchResult(checked.size)
        self.worked = 0
        """The rows that this call has taken as far as they go."""
        self._taken = 0
        self._at_work: Watched[dict[int, trio.CancelScope]] = Watched({})
        self._held: dict[int, RunView] = {}

    async def find_runs(self, name: str | None, fresh: bool, retry_failed: bool) -> None:
        """Without a name, a batch is known by all of its rows."""
        runtime, host, flow = self._runtime, self._runtime.host, self._rows.workflow
        key = "batch:" + digest([name or self._rows.content, flow.name, str(flow.source), self._model, self._agent])
        restart = next((each.run_id for each in await in_thread(host.store.find, key, host.project)), "")
        if fresh:
            if restart:
                await runtime.delete(restart)
            await runtime.wait(
                restart := await runtime.start(batch_restart, key=key, label=f"{flow.name} started over")
            )
        self._prefix = f"{key}:{restart[:8]}:"
        host.definitions[flow.name, str(flow.source) if flow.source else None] = flow  # For results and resumes.
        host.handed_in.add(flow)

        def look_up() -> None:
            for row in self._rows:
                for found in host.store.find(self._prefix + row.key, host.project):
                    state = read_state(host.store, found.run_id)
                    finished = state.final or (state.status == "failed" and not retry_failed)
                    self._rows.note_run(row, found.run_id, finished)
                    self.result.usage += state.usage
                    self.result.earlier += finished

        await in_thread(look_up)

    def stop(self, reason: str) -> None:
        """Quits the rows that are at work, and starts no more."""
        self.result.stopped = reason
        for scope in self._at_work.value.values():
            scope.cancel()

    async def run(self, concurrency: int, on_run: OnRun) -> BatchResult:
        host, rows = self._runtime.host, iter(self._rows)

        async def work() -> None:
            for row in rows:
                self._taken, self._at_work.value[row.number] = row.number, trio.CancelScope()
                if not (row.finished or self._is_over()):
                    run = await self._run_row(row)
                    self.worked += 1
                    if len(self._held) < _MOST_HELD:
                        self._held[row.number] = run
                del self._at_work.value[row.number]
                self._at_work.touch()

        async def keep_time() -> None:
            await trio.sleep(limit := self.budget.duration or math.inf)
            self.stop(f"The batch has spent its duration budget of {duration(limit)}.")

        host.services.shared_cap = self
        try:
            async with trio.open_nursery() as nursery:
                for task in [keep_time, *[work] * min(whole(concurrency, "concurrency", 1), self._rows.size)]:
                    nursery.start_soon(task)
                await self._report(on_run)
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None  # What stops one row from starting stops them all alike.
        return self.result

    async def _run_row(self, row: CheckedRow) -> RunView:
        runtime, rows = self._runtime, self._rows
        if run_id := row.run_id:
            await self._resume(run_id)
        else:
            key = self._prefix + row.key
            run_id = await runtime.start(rows.workflow, rows.inputs(row), key=key, model=self._model, agent=self._agent)
            rows.note_run(row, run_id)
        with self._at_work.value[row.number]:
            run = await runtime.wait(run_id)
            while run.status == "blocked" and run.until and (left := run.until - time.time()) < LONGEST_BLOCK:
                await trio.sleep(max(0.1, left))
                await self._resume(run_id)
                run = await runtime.wait(run_id)
            return await runtime.get_run(run_id) if run.status == "waiting" and await runtime.unload(run_id) else run
        if run_id in runtime.host.runs.value:
            await runtime.quit(run_id)
        return await runtime.get_run(run_id)

    async def _resume(self, run_id: str) -> None:
        with contextlib.suppress(WorkflowRunOwnershipError, WorkflowRunNotResumableError):
            await self._runtime.resume(run_id)

    async def _report(self, on_run: OnRun) -> None:
        for number in range(1, self._rows.size + 1):
            await self._at_work.until(lambda busy: number <= self._taken and number not in busy)  # noqa: B023
            run = self._held.pop(number, None)
            if run is None and (run_id := self._rows[number].run_id):
                run = await self._runtime.get_run(run_id)
            self.result.statuses[run.status if run else "pending"] += 1
            if run and inspect.isawaitable(reply := on_run(number, run)):
                await reply

    # The budget, as the runtime's `SharedCap`.

    @property
    def refusal(self) -> str | None:
        return self.result.stopped

    def count(self, usage: Usage) -> None:
        self.result.usage += usage

    def _is_over(self) -> bool:
        budget, usage = self.budget, self.result.usage
        if budget.cost and usage.cost >= budget.cost:
            self.result.stopped = (
                f"The batch has spent {dollars(usage.cost)} of its cost budget of {dollars(budget.cost)}."
            )
        elif budget.tokens and usage.tokens >= budget.tokens:
            self.result.stopped = f"The batch has spent {usage.tokens:,} of its tokens budget of {budget.tokens:,}."
        return self.result.stopped is not None

    def allows(self, model: str, *, priced: bool) -> bool:
        if self.budget.cost and not priced:
            self.result.stopped = (
                f"The batch has a cost budget, and the price of {model} is not known. "
                "Give the model a `cost` in models.json, or cap tokens instead."
            )
        return not self._is_over()
