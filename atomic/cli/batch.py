"""`atomic batch`."""

import contextlib
import functools
import os
import shutil
import sys
import time
from collections.abc import Iterator
from typing import Any

import click
import trio

from atomic.actors.core import unwrapped
from atomic.batch.opening import CONCURRENCY, open_batch
from atomic.batch.runner import Batch, BatchResult
from atomic.batch.spending import BatchSpending
from atomic.cli import output
from atomic.cli.batch_results import Write, csv_table, json_array, json_lines, note
from atomic.cli.derived import arguments_of, budget_options, shared_options, with_runtime
from atomic.cli.foreground import EXIT_STATUS
from atomic.cli.signals import on_signals
from atomic.cli.text import spend
from atomic.control.opening import Dependencies
from atomic.control.runtime import Runtime
from atomic.control.views import RunView
from atomic.values.errors import InvalidInput
from atomic.values.terminal import duration, one_line

_INTERRUPTED = "The batch was interrupted."
_BAR = 20
_MOST_NAMED = 10


def progress_line(result: BatchResult, worked: int, elapsed: float) -> str:
    """Only the rows of this command predict the time left: those of an earlier one took none of it."""
    done = result.earlier + worked
    left = f"{duration(elapsed / worked * (result.rows - done))} left" if worked else ""
    bar = ("█" * (_BAR * done // max(1, result.rows))).ljust(_BAR, "·")
    return "  ".join(filter(None, [bar, f"{done:,} of {result.rows:,}", spend(result.usage), left]))


async def _show_progress(batch: Batch, live: bool) -> None:
    began = time.monotonic()
    while True:
        await trio.sleep(0.2 if live else 30)
        line = progress_line(batch.result, batch.worked, time.monotonic() - began)
        _draw(line[: shutil.get_terminal_size().columns - 1]) if live else output.tell(line)


def _draw(line: str) -> None:
    with contextlib.suppress(OSError):
        print(f"\x1b[K{line}\r", end="", file=sys.stderr, flush=True)


def _trouble(row: int, run: RunView) -> str:
    step = f" ({run.next_step.removesuffix(' --resume')})" if run.awaiting_input and run.next_step else ""
    return f"Row {row} is {run.status}, run {run.run_id[:8]}. {one_line(note(run) or '', 300)}{step}".rstrip()


def _conclude(result: BatchResult, troubles: list[str]) -> int:
    """Says how the batch stands, and returns the exit status."""
    counts = [f"{n:,} {'not started' if status == 'pending' else status}" for status, n in result.statuses.items()]
    facts = [", ".join(counts), f"{result.earlier:,} had finished before" * bool(result.earlier), spend(result.usage)]
    lines = [
        *troubles,
        f"{result.rows:,} row{'s' * (result.rows != 1)}: {'; '.join(filter(None, facts)) or 'nothing to do'}.",
    ]
    if result.completed:
        output.tell("\n".join(lines + ["To run them again, add --fresh."] * (result.earlier == result.rows > 0)))
        return 0
    spent = result.stopped not in (None, _INTERRUPTED)
    if result.statuses.keys() - {"completed", "skipped", "cancelled", "failed"}:
        again = f"To continue, run the same command again{', with a higher budget' * spent}, and without --fresh."
        lines += [*filter(None, [result.stopped]), again]
    lines += ["To try the failed rows again, add --retry-failed."] * ("failed" in result.statuses)
    output.tell("\n".join(lines))
    statuses = {EXIT_STATUS.get(status, 3) for status in result.statuses}
    return 1 if 1 in statuses else 4 if spent or 4 in statuses else 3


@contextlib.contextmanager
def _results(target: str | int, as_csv: bool) -> Iterator[Write]:
    """A file keeps its earlier results until there is a new one."""
    encoding = "utf-8-sig" if as_csv and isinstance(target, str) else "utf-8"  # Excel needs the mark.

    @functools.cache
    def opened() -> Write:
        out = stack.enter_context(open(target, "w", encoding=encoding, errors="replace", newline=""))  # noqa: SIM115
        return stack.enter_context((csv_table if as_csv else json_lines)(out))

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
    live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    troubles: list[str] = []

    async def follow(batch: Batch, write: Write) -> BatchResult:
        def on_run(row: int, run: RunView) -> None:
            if live and not path and os.isatty(stdout):
                _draw("")
            write(row, run)
            if EXIT_STATUS.get(run.status) != 0 and len(troubles) < _MOST_NAMED:
                troubles.append(_trouble(row, run))

        try:
            with unwrapped():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(_show_progress, batch, live)
                    with on_signals(lambda: batch.stop(_INTERRUPTED)):
                        await batch.run(concurrency, on_run)
                    nursery.cancel_scope.cancel()
        finally:
            if live:
                _draw("")
        return batch.result

    arguments = arguments_of(values)
    spending = BatchSpending(arguments.pop("budget", None))

    async def main(runtime: Runtime) -> BatchResult:
        async with open_batch(runtime, workflow, file, spending=spending, **arguments) as batch:
            with json_array() if output.wants_json() else _results(path or stdout, as_csv) as write:
                return await follow(batch, write)

    result = with_runtime(main, dependencies=Dependencies(shared_cap=spending))
    sys.exit(_conclude(result, troubles))
