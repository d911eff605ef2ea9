"""Batches: a workflow over many rows of inputs."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any, Unpack

from atomic.authoring.definition import Workflow
from atomic.batch.checked import CheckedRows
from atomic.batch.reading import Source, read_rows
from atomic.batch.runner import Batch, BatchResult, OnRun
from atomic.control.opening import RuntimeOptions, open_runtime
from atomic.control.runtime import Runtime
from atomic.values.budget import Budget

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
    budget: Budget | None = None,
    model: str | None = None,
    agent: str | None = None,
) -> AsyncIterator[Batch]:
    """Checks every row, and starts none."""
    host = runtime.host
    flow = workflow if isinstance(workflow, Workflow) else host.registry().find(workflow, host.cwd, agent)
    if not name and isinstance(rows, str | os.PathLike) and rows != "-" and os.path.isfile(rows):
        name = None if (path := os.path.abspath(rows)).startswith(("/dev/", "/proc/")) else path
    with contextlib.closing(CheckedRows(flow)) as checked:
        checked.add(read_rows(rows, flow.inputs, ignore_extra))
        batch = Batch(runtime, checked, budget, model, agent)
        await batch.find_runs(name, fresh, retry_failed)
        yield batch


async def run_batch(
    workflow: Workflow[Any] | str,
    rows: Source,
    *,
    concurrency: int = CONCURRENCY,
    budget: Budget | None = None,
    name: str | None = None,
    fresh: bool = False,
    retry_failed: bool = False,
    ignore_extra: bool = False,
    on_run: OnRun | None = None,
    model: "str | Model | None" = None,
    agent: str | None = None,
    **options: Unpack[RuntimeOptions],
) -> BatchResult:
    """Runs a workflow once for each mapping of inputs, or for each row of a file. The same call again continues it.

    With `on_run`, memory does not grow with the number of rows.
    """
    if model is not None and not isinstance(model, str):
        options["models"], model = [model, *options.get("models", ())], None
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
            budget=budget,
            model=model,
            agent=agent,
        ) as batch,
    ):
        return await batch.run(concurrency, on_run or (lambda _, run: batch.result.runs.append(run)))
