"""Batches: a workflow over many rows of inputs."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Unpack

from atomic.authoring.definition import Workflow
from atomic.batch.checked import CheckedRows, digest
from atomic.batch.reading import Source, read_rows
from atomic.batch.runner import BatchResult, BatchRunner, OnRun, PlainRuns
from atomic.batch.spending import BatchSpending
from atomic.control.opening import Dependencies, RuntimeOptions, model_name_for_launch, open_runtime
from atomic.control.runtime import Runtime
from atomic.values.budget import Budget
from atomic.values.errors import InsufficientState

if TYPE_CHECKING:
    from atomic.models.protocol import Model

CONCURRENCY = 8


@contextlib.asynccontextmanager
async def open_batch(
    runtime: Runtime,
    workflow: Workflow[Any] | str,
    rows: Source,
    *,
    ignore_extra: bool = False,
    name: str | None = None,
    fresh: bool = False,
    retry_failed: bool = False,
    keep_results: bool = False,
    spending: BatchSpending | None = None,
    model: str | None = None,
    agent: str | None = None,
) -> AsyncIterator[BatchRunner]:
    """Check every row, and yield the batch with none started.

    `spending` must be the runtime's `shared_cap`. Without it, what the rows spend is neither capped nor added up.
    """
    host = runtime.host
    flow = workflow if isinstance(workflow, Workflow) else host.registry().find(workflow, host.cwd, agent)
    with contextlib.closing(CheckedRows(flow)) as checked:
        checked.add(read_rows(rows, flow.inputs, ignore_extra))
        work = PlainRuns(runtime, checked, model, agent, retry_failed)
        batch = BatchRunner(runtime, checked, spending or BatchSpending(), work)
        known_by = [name or path_of(rows) or checked.content, flow.name, str(flow.source), model, agent]
        await batch.find_runs(f"batch:{digest(known_by)}", fresh=fresh)
        if batch.result.on_earlier_code and not keep_results:
            raise InsufficientState(
                f"Workflow {flow.name!r} has changed, and {batch.result.on_earlier_code:,} of this batch's "
                f"{checked.size:,} rows ran on earlier code. Nothing was started.\n"
                "To run every row on today's code, add --fresh.\n"
                "To keep those rows as they are, and run the rest on today's code, add --keep-results."
            )
        yield batch


def path_of(rows: Source) -> str | None:
    """Return the path of the rows' file, unless they come from a program, a pipe or a device."""
    if not isinstance(rows, str | os.PathLike) or rows == "-" or not os.path.isfile(rows):
        return None
    path = os.path.abspath(rows)
    return None if path.startswith(("/dev/", "/proc/")) else path


async def run_batch(
    workflow: Workflow[Any] | str,
    rows: Source,
    *,
    concurrency: int = CONCURRENCY,
    budget: Budget | None = None,
    name: str | None = None,
    fresh: bool = False,
    retry_failed: bool = False,
    keep_results: bool = False,
    ignore_extra: bool = False,
    on_run: OnRun | None = None,
    model: "str | Model | None" = None,
    agent: str | None = None,
    **options: Unpack[RuntimeOptions],
) -> BatchResult:
    """Run a workflow once for each row, and return what became of them.

    The same call again continues the batch, even after a cancellation or a crash, and repeats no finished row.

    Args:
        workflow: A workflow, or its name, `file.py`, `file.py:name` or `plan.toml`.
        rows: Mappings of inputs, or the path of a JSON Lines or CSV file.
        concurrency: How many rows may be at work at once.
        budget: Caps for the whole batch, across calls.
        name: What the batch is known by. The default is its file's path, or else all of its rows.
        fresh: Start over, and run finished rows again.
        retry_failed: Also resume the rows that have failed.
        keep_results: Go on although the workflow has changed, and keep the rows that ran on its earlier code.
        ignore_extra: Leave out the columns and fields that are no input.
        on_run: Is given each row's number and run, in row order, and may be async. The result then holds no runs, so
            memory does not grow with the number of rows.
        model: The model of stages that name none, or its name.
        agent: The external agent of stages that name none.
        options: Those of `open_runtime`.

    Raises:
        InvalidInput: A row is wrong. Every row is checked first, so none was started.
        InsufficientState: The workflow has changed since some rows ran. None was started.
    """
    model = model_name_for_launch(model, options)
    spending = BatchSpending(budget)
    options["dependencies"] = Dependencies(shared_cap=spending)
    async with (
        open_runtime(recover=False, **options) as runtime,
        open_batch(
            runtime,
            workflow,
            rows,
            ignore_extra=ignore_extra,
            name=name,
            fresh=fresh,
            retry_failed=retry_failed,
            keep_results=keep_results,
            spending=spending,
            model=model,
            agent=agent,
        ) as batch,
    ):
        return await batch.run(concurrency, on_run or (lambda _, run: batch.result.runs.append(run)))
