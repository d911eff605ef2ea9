"""`atomic batch`."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import click
import trio

from atomic.actors.core import unwrapped
from atomic.batch.opening import CONCURRENCY, open_batch
from atomic.batch.runner import BatchResult, BatchRunner
from atomic.batch.spending import BatchSpending
from atomic.cli import output
from atomic.cli.batch_results import Write, csv_table, json_array, json_lines, note
from atomic.cli.derived import arguments_of, budget_options, shared_options, with_runtime
from atomic.cli.foreground import EXIT_STATUS
from atomic.cli.live import LiveLines
from atomic.cli.signals import on_signals
from atomic.cli.text import join_present, spend
from atomic.control.opening import Dependencies
from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.values.errors import InvalidInput
from atomic.values.plurals import counted
from atomic.values.terminal import duration, one_line

T = TypeVar("T")

_INTERRUPTED = "The batch was interrupted."
_BAR_WIDTH = 20
_MOST_ROWS_NAMED = 10
_FRAME_SECONDS = 0.2
_LOG_SECONDS = 30
"""The time between two lines of progress where standard error is no terminal."""


def progress_line(result: BatchResult, worked: int, elapsed: float) -> str:
    """Return a bar, the count of finished rows, the spending and the time left.

    Only the rows that this command has `worked` on predict the time left, since earlier ones took none of `elapsed`.
    """
    done = result.earlier + worked
    left = f"{duration(elapsed / worked * (result.rows - done))} left" if worked else ""
    filled = _BAR_WIDTH * done // max(1, result.rows)
    bar = ("█" * filled).ljust(_BAR_WIDTH, "·")
    return join_present("  ", bar, f"{done:,} of {result.rows:,}", spend(result.usage), left)


async def _show_progress(batch: BatchRunner, live: LiveLines) -> None:
    began = time.monotonic()
    while True:
        await trio.sleep(_FRAME_SECONDS if live.is_terminal else _LOG_SECONDS)
        line = progress_line(batch.result, batch.worked, time.monotonic() - began)
        if live.is_terminal:
            live.show([[(line, "")]])
        else:
            output.tell(line)


async def run_with_progress(
    batch: BatchRunner, live: LiveLines, work: Callable[[], Awaitable[T]], interrupted: str
) -> T:
    """Show a batch's progress while `work` runs it. A signal stops the batch, with `interrupted` as the reason."""
    sharing = live.sharing_terminal() if live.is_terminal else contextlib.nullcontext()
    with sharing, unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_show_progress, batch, live)
            with on_signals(lambda: batch.stop(interrupted)):
                result = await work()
            nursery.cancel_scope.cancel()
    return result


def _trouble(row: int, run: RunView) -> str:
    """Return a line that says why a row has no result."""
    line = f"Row {row} is {run.status}, run {run.run_id[:8]}. {one_line(note(run) or '', 300)}"
    if run.awaiting_input and run.next_step:
        line += f" ({run.next_step.removesuffix(' --resume')})"  # It is the batch's own command that resumes a row.
    return line.rstrip()


def _has_spent_budget(result: BatchResult) -> bool:
    return result.stopped not in (None, _INTERRUPTED)


def _summary(result: BatchResult) -> str:
    counts = []
    for status, count in result.statuses.items():
        counts.append(f"{count:,} {'not started' if status == 'pending' else status}")
    earlier = f"{result.earlier:,} had finished before" if result.earlier else ""
    outdated = f"{result.on_earlier_code:,} ran on earlier code" if result.on_earlier_code else ""
    facts = join_present("; ", ", ".join(counts), earlier, outdated, spend(result.usage))
    return f"{counted(result.rows, 'row')}: {facts or 'nothing to do'}."


def _advice(result: BatchResult) -> list[str]:
    """Return the lines that say how to go on."""
    if result.completed:
        did_nothing_new = result.rows > 0 and result.earlier == result.rows
        return ["To run them again, add --fresh."] if did_nothing_new else []
    lines = []
    if result.statuses.keys() - {"completed", "skipped", "cancelled", "failed"}:
        if result.stopped:
            lines.append(result.stopped)
        budget = ", with a higher budget" if _has_spent_budget(result) else ""
        lines.append(f"To continue, run the same command again{budget}, and without --fresh.")
    if "failed" in result.statuses:
        lines.append("To try the failed rows again, add --retry-failed.")
    return lines


def _exit_status(result: BatchResult) -> int:
    """Return the exit status of the worst row: failed, then blocked, then able to go on."""
    if result.completed:
        return 0
    statuses = {EXIT_STATUS.get(status, 3) for status in result.statuses}
    if 1 in statuses:
        return 1
    if 4 in statuses or _has_spent_budget(result):
        return 4
    return 3


@contextlib.contextmanager
def _results(target: str | int, as_csv: bool) -> Iterator[Write]:
    """Write results to a path or a file descriptor. A file keeps its earlier results until there is a new one."""
    encoding = "utf-8-sig" if as_csv and isinstance(target, str) else "utf-8"  # Excel needs the mark.

    @functools.cache
    def opened() -> Write:
        out = stack.enter_context(open(target, "w", encoding=encoding, errors="replace", newline=""))  # noqa: SIM115
        return stack.enter_context(csv_table(out) if as_csv else json_lines(out))

    with contextlib.ExitStack() as stack:
        if isinstance(target, str):
            try:
                stack.enter_context(open(target, "a"))
            except OSError as error:
                raise InvalidInput(f"Cannot write {target}: {error.strerror}.") from None
        yield lambda row, run: opened()(row, run)
        opened()


@click.command(params=[*budget_options(), *shared_options()])
@click.argument("workflow")
@click.argument("file")
@click.option("--concurrency", type=click.IntRange(1), default=CONCURRENCY, show_default=True, help="Rows at once.")
@click.option("-o", "--output", "path", metavar="FILE", help="Write the results here, and not to standard output.")
@click.option("--format", "form", type=click.Choice(["jsonl", "csv"]), help="Of the results. By default, as -o ends.")
@click.option("--fresh", is_flag=True, help="Start over, and run finished rows again.")
@click.option("--retry-failed", is_flag=True, help="Also resume the rows that have failed.")
@click.option("--keep-results", is_flag=True, help="After an edit of the workflow, keep the rows that ran before it.")
@click.option("--name", help="What the batch is known by, in place of its file's path.")
@click.option("--ignore-extra", is_flag=True, help="Leave out the columns and fields that are no input.")
@click.option("--model", help="The model of stages that name none.")
@click.option("--agent", help="The external agent of stages that name none.")
def batch(workflow: str, file: str, concurrency: int, path: str | None, form: str | None, **values: Any) -> None:
    """Run a workflow once for each row of a JSON Lines or CSV file, or of standard input if FILE is -.

    Every row is checked first. The same command again continues the batch, and repeats no finished row. The caps are
    for the whole batch.
    """
    with contextlib.suppress(OSError):
        if path and os.path.samestat(os.stat(path), os.stat(0 if file == "-" else file)):
            raise InvalidInput(f"The results would overwrite the rows in {path}. Choose another file.")
    if output.wants_json() and (form or path):
        raise InvalidInput("--json prints the runs as one array. It cannot go with --output or --format.")
    as_csv = form == "csv" if form else (path or "").lower().endswith(".csv")
    stdout = os.dup(1)
    os.dup2(2, 1)  # What a workflow prints must not get among the results.
    live = LiveLines()
    results_share_terminal = not path and os.isatty(stdout)
    troubles: list[str] = []

    async def follow(batch: BatchRunner, write: Write) -> BatchResult:
        def on_run(row: int, run: RunView) -> None:
            if results_share_terminal:
                live.hide()
            write(row, run)
            if EXIT_STATUS.get(run.status) != 0 and len(troubles) < _MOST_ROWS_NAMED:
                troubles.append(_trouble(row, run))

        await run_with_progress(batch, live, lambda: batch.run(concurrency, on_run), _INTERRUPTED)
        return batch.result

    arguments = arguments_of(values)
    spending = BatchSpending(arguments.pop("budget", None))

    async def main(runtime: Runtime) -> BatchResult:
        async with open_batch(runtime, workflow, file, spending=spending, **arguments) as batch:
            results = json_array() if output.wants_json() else _results(path or stdout, as_csv)
            with results as write:
                return await follow(batch, write)

    result = with_runtime(main, dependencies=Dependencies(shared_cap=spending))
    output.tell("\n".join([*troubles, _summary(result), *_advice(result)]))
    sys.exit(_exit_status(result))
