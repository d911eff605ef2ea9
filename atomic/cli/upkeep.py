"""Looking after a journal: export, import and prune."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import BinaryIO, NoReturn

import click

from atomic.cli import output
from atomic.cli.derived import parse_seconds, shared_options, with_runtime
from atomic.control.archive import Tally
from atomic.control.runtime import Runtime
from atomic.values.errors import InvalidInput
from atomic.values.plurals import counted
from atomic.values.records import to_json


def _report(tally: Tally, verb: str) -> NoReturn:
    summary = f"{verb} {counted(tally.done, 'run')}."
    if tally.present:
        summary += f" The journal had {tally.present:,} already."
    output.tell("\n".join([*tally.problems, summary]))
    if output.wants_json():
        output.print_json(to_json(tally))
    sys.exit(1 if tally.problems else 0)


@contextlib.contextmanager
def _writing(path: str) -> Iterator[BinaryIO]:
    """Open standard output, or a new file that only the user can read.

    Transcripts are private, and a file that is there already may be the only copy of other runs.
    """
    if path == "-":
        yield sys.stdout.buffer
        return
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None


@click.command(params=shared_options())
@click.argument("runs", nargs=-1)
@click.option("-o", "--output", "path", default="-", metavar="FILE", help="A new file, in place of standard output.")
@click.option("--all", "everything", is_flag=True, help="The whole journal: every project's runs, and the chats.")
@click.option("--secrets", is_flag=True, help="Also the runs that changed a file which holds a secret.")
def export(runs: tuple[str, ...], path: str, everything: bool, secrets: bool) -> None:
    """Write these runs, or all of this project's, for `atomic import` to read."""
    if runs and everything:
        raise InvalidInput("export takes either runs, or --all.")
    if path == "-" and (output.wants_json() or sys.stdout.isatty()):
        raise InvalidInput("Name a file with --output, or pipe the export without --json.")

    async def work(runtime: Runtime) -> Tally:
        return await runtime.export_runs(lambda: _writing(path), runs, whole_journal=everything, secrets=secrets)

    _report(with_runtime(work), "Exported")


@click.command("import", params=shared_options())
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--here", is_flag=True, help="Move the runs to this project, whose path may differ from the exporter's.")
def import_(file: BinaryIO, here: bool) -> None:
    """Add the runs that `atomic export` wrote. Those that the journal has already are left as they are."""

    async def work(runtime: Runtime) -> Tally:
        return runtime.import_runs(file, here=here)

    _report(with_runtime(work), "Imported")


def _age(text: str) -> float:
    if text.strip()[-1:].isdigit():  # Whoever writes 30 means days, and would lose a month of runs.
        raise ValueError(f"{text!r} needs a unit, as in 30d or 12h.")
    return parse_seconds(text)


@click.command(params=shared_options())
@click.option("--older-than", "age", type=_age, required=True, metavar="TIME", help="Since they ended: 30d, 12h.")
@click.option("--failed", is_flag=True, help="Failed runs too, although they could be resumed.")
@click.option("--all", "everywhere", is_flag=True, help="In every project, and not only this one.")
@click.option("--dry-run", is_flag=True, help="Count them, and delete nothing.")
def prune(age: float, failed: bool, everywhere: bool, dry_run: bool) -> None:
    """Delete the runs that finished long enough ago."""

    def name_kept_worktrees(run_id: str, message: str) -> None:
        kept = message.partition("\n")[2]
        if kept:
            output.tell(f"Run {run_id[:8]}: {kept}")

    async def work(runtime: Runtime) -> Tally:
        return await runtime.prune(
            age, failed=failed, whole_journal=everywhere, dry_run=dry_run, on_deleted=name_kept_worktrees
        )

    _report(with_runtime(work), "Would delete" if dry_run else "Deleted")
