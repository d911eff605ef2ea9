"""One run for each row. The journal is a batch's only record: a row's launch key finds its run again."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import attrs
import trio

from atomic.actors.core import Watched
from atomic.actors.journal_writer import in_thread
from atomic.authoring.definition import workflow
from atomic.authoring.options import whole
from atomic.batch.attempts import attempts_at, key_of_next_attempt
from atomic.batch.checked import CheckedRow, CheckedRows
from atomic.batch.spending import BatchSpending
from atomic.control.node_views import Error
from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.edits.batches import EarlierRows
from atomic.journal.events import RecordedError
from atomic.journal.state import RunState
from atomic.journal.statuses import RunStatus
from atomic.values.errors import AtomicError, WorkflowRunNotResumableError, WorkflowRunOwnershipError
from atomic.values.terminal import duration
from atomic.values.usage import NO_USAGE, Usage

LONGEST_BLOCK = 3600
"""Seconds that a row keeps its place for, while it waits for a rate limit to clear."""
_MOST_HELD = 500
"""Runs kept in memory behind a slow row. Those further on are read from the journal when their turn comes."""

OnRun = Callable[[int, RunView], object]
"""Is given each row's number and run, in row order. It may be async."""


@attrs.define
class BatchResult:
    """What became of a batch's rows."""

    rows: int
    """How many rows the batch has."""
    statuses: Counter[RunStatus] = attrs.Factory(Counter)
    """A row that was not started counts as `pending`."""
    earlier: int = 0
    """The rows that had finished before this call."""
    on_earlier_code: int = 0
    """The rows that were kept although they ran on another version of the workflow."""
    usage: Usage = NO_USAGE
    """Of the whole batch, across calls."""
    stopped: str | None = None
    """Why it began no more work, if it did stop."""
    runs: list[RunView] = attrs.Factory(list)
    """In row order. Empty if they went to `on_run`."""

    @property
    def completed(self) -> bool:
        """Whether every row's run has completed, or was skipped."""
        return self.statuses["completed"] + self.statuses["skipped"] == self.rows


@workflow
async def batch_restart(ctx: Any) -> None:
    """Marks that a batch was started over. Its rows' keys hold this run's id from then on."""


class RowWork(Protocol):
    """What running a row means. In a batch it is one plain run, and in an eval a trial with its score."""

    def is_finished(self, row: CheckedRow, state: RunState) -> bool:
        """Return whether a row whose run an earlier call made needs no more work. It is called in a thread."""

    def spent_on(self, state: RunState) -> Usage:
        """Return what an earlier call spent on one of a row's runs. It is called in a thread."""

    async def can_go_on(self, run_id: str) -> bool:
        """Return whether an unfinished row's run is to be resumed. If not, the row starts again with a new run."""

    async def start(self, row: CheckedRow, key: str) -> str | None:
        """Start a row's run with this launch key, and return its id, or `None` if the row can have no run."""

    async def conclude(self, row: CheckedRow, run: RunView) -> None:
        """Do what follows when a row's run has gone as far as it can."""


@attrs.frozen
class PlainRuns:
    """The work of a batch: each row is a run of the workflow, with the row's inputs."""

    _runtime: Runtime
    _rows: CheckedRows
    _model: str | None
    _agent: str | None
    _retry_failed: bool

    def is_finished(self, row: CheckedRow, state: RunState) -> bool:
        return state.final or (state.status == "failed" and not self._retry_failed)

    def spent_on(self, state: RunState) -> Usage:
        return state.usage

    async def can_go_on(self, run_id: str) -> bool:
        return True

    async def start(self, row: CheckedRow, key: str) -> str:
        inputs = self._rows.inputs(row)
        return await self._runtime.start(self._rows.workflow, inputs, key=key, model=self._model, agent=self._agent)

    async def conclude(self, row: CheckedRow, run: RunView) -> None:
        pass


class BatchRunner:
    """Runs checked rows. It needs a runtime to itself, since all that the runtime spends counts against its budget."""

    def __init__(self, runtime: Runtime, rows: CheckedRows, spending: BatchSpending, work: RowWork) -> None:
        self._runtime = runtime
        self._rows = rows
        self._spending = spending
        self._work = work
        self._key_prefix = ""
        self._result = BatchResult(rows.size)
        self.worked = 0
        """The rows that this call has taken as far as they go."""
        self._last_taken = 0
        self._at_work: Watched[dict[int, trio.CancelScope]] = Watched({})
        """By the row's number. Cancelling a scope quits that row."""
        self._held: dict[int, RunView] = {}
        """The runs that wait for an earlier row to be reported."""
        self._refusals: dict[str, AtomicError] = {}
        """Why a row's run could not be resumed, by its id."""

    @property
    def result(self) -> BatchResult:
        """The result so far."""
        self._result.usage = self._spending.usage
        self._result.stopped = self._spending.refusal
        return self._result

    async def find_runs(self, key: str, *, fresh: bool) -> None:
        """Find the runs that earlier calls made for these rows, and count those whose code has since changed.

        `key` is what the batch is known by. The launch keys of its runs begin with it.
        """
        host = self._runtime.host
        flow = self._rows.workflow
        markers = await in_thread(host.store.find, key, host.project)
        restart_id = markers[0].run_id if markers else ""
        if fresh:
            if restart_id:
                await self._runtime.delete(restart_id)
            restart_id = await self._runtime.start(batch_restart, key=key, label=f"{flow.name} started over")
            await self._runtime.wait(restart_id)
        self._key_prefix = f"{key}:{restart_id[:8]}:"
        definition = (flow.name, str(flow.source) if flow.source else None)
        host.definitions[definition] = host.handed_in[definition] = flow  # For results and resumes.

        earlier_rows = EarlierRows(host, flow)

        def look_up() -> None:
            for row in self._rows:
                attempts = attempts_at(host.store, host.project, self._key_prefix + row.key)
                if not attempts:
                    continue
                for attempt in attempts:
                    self._spending.count(self._work.spent_on(attempt))
                state = attempts[-1]
                finished = self._work.is_finished(row, state)
                self._rows.note_run(row, state.run_id, finished)
                earlier_rows.add(state, finished=finished)
                if finished:
                    self._result.earlier += 1

        await in_thread(look_up)
        self._result.on_earlier_code = await earlier_rows.count()

    def stop(self, reason: str) -> None:
        """Quit the rows that are at work, and start no more."""
        self._spending.refusal = reason
        for scope in self._at_work.value.values():
            scope.cancel()

    async def run(self, concurrency: int, on_run: OnRun) -> BatchResult:
        """Run the unfinished rows, so many at once, and give every row's run to `on_run` in row order."""
        tasks = min(whole(concurrency, "concurrency", 1), self._rows.size)
        rows = iter(self._rows)
        try:
            async with trio.open_nursery() as nursery:
                if seconds := self._spending.budget.duration:
                    nursery.start_soon(self._stop_after, seconds)
                for _ in range(tasks):
                    nursery.start_soon(self._take_rows, rows)
                await self._report(on_run)
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None  # What stops one row from starting stops them all alike.
        return self.result

    async def _stop_after(self, seconds: float) -> None:
        await trio.sleep(seconds)
        self.stop(f"The {self._spending.noun} has spent its duration budget of {duration(seconds)}.")

    async def _take_rows(self, rows: Iterator[CheckedRow]) -> None:
        for row in rows:
            self._last_taken = row.number
            self._at_work.value[row.number] = trio.CancelScope()
            if not row.finished and not self._spending.must_stop():
                run = await self._run_row(row)
                self.worked += 1
                if run and len(self._held) < _MOST_HELD:
                    self._held[row.number] = run
            del self._at_work.value[row.number]
            self._at_work.touch()

    async def _run_row(self, row: CheckedRow) -> RunView | None:
        runtime = self._runtime
        run_id = row.run_id
        if run_id and await self._work.can_go_on(run_id):
            await self._resume(run_id)
        else:
            key = self._key_prefix + row.key
            if run_id:
                key = await in_thread(key_of_next_attempt, runtime.host.store, runtime.host.project, key)
            run_id = await self._work.start(row, key)
            self._rows.note_run(row, run_id)
        if run_id is None:
            return None
        with self._at_work.value[row.number]:
            run = await self._wait_through_short_blocks(run_id)
            if run.status == "waiting" and await runtime.unload(run_id):
                run = await runtime.get_run(run_id)
            await self._work.conclude(row, run)
            return run
        if run_id in runtime.host.runs.value:  # The batch was stopped.
            await runtime.quit(run_id)
        return await runtime.get_run(run_id)

    async def _wait_through_short_blocks(self, run_id: str) -> RunView:
        while True:
            run = await self._runtime.wait(run_id)
            if run.status != "blocked" or not run.until or run_id in self._refusals:
                return run
            seconds_left = run.until - self._runtime.host.services.clock()
            if seconds_left >= LONGEST_BLOCK:
                return run
            await trio.sleep(max(0.1, seconds_left))
            await self._resume(run_id)

    async def _resume(self, run_id: str) -> None:
        try:
            await self._runtime.resume(run_id)
        except WorkflowRunOwnershipError:
            return  # Another process has it, and the batch waits for that.
        except WorkflowRunNotResumableError as error:
            self._refusals[run_id] = error

    def _with_refusal(self, run: RunView) -> RunView:
        """Return a row's run, as blocked by the reason if it could go on and its resume was refused."""
        refusal = self._refusals.pop(run.run_id, None)
        if refusal is None or not run.resumable or run.awaiting_input:
            return run
        return attrs.evolve(run, status="blocked", error=Error.of(RecordedError(refusal.code, str(refusal))))

    async def _report(self, on_run: OnRun) -> None:
        for number in range(1, self._rows.size + 1):
            run = await self._run_when_done(number)
            if run is None:
                self._result.statuses["pending"] += 1
                continue
            run = self._with_refusal(run)
            self._result.statuses[run.status] += 1
            reply = on_run(number, run)
            if inspect.isawaitable(reply):
                await reply

    async def _run_when_done(self, number: int) -> RunView | None:
        """Wait until a row has gone as far as it will, and return its run, if it has one."""
        await self._at_work.until(lambda at_work: number <= self._last_taken and number not in at_work)
        if number in self._held:
            return self._held.pop(number)
        run_id = self._rows[number].run_id
        return await self._runtime.get_run(run_id) if run_id else None
