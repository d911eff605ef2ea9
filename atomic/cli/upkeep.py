"""Looking after a journal: export, import and prune."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import BinaryIO

import click

from atomic.actors.journal_writer import in_thread, read_state
from atomic.cli import output
from atomic.cli.derived import parse_seconds, shared_options, with_runtime
from atomic.control.archive import PAGE, Tally, every, export_runs, import_runs
from atomic.control.runtime import Runtime
from atomic.journal.store import CHAT, Listing
from atomic.values.errors import AtomicError, InvalidInput, WorkflowRunNotFoundError
from atomic.values.records import to_json


def _report(tally: Tally, verb: str) -> None:
    present = f" The journal had {tally.present:,} already." if tally.present else ""
    output.tell("\n".join([*tally.problems, f"{verb} {tally.done:,} run{'s' * (tally.done != 1)}.{present}"]))
    if output.wants_json():
        output.print_json(to_json(tally))
    sys.exit(1 if tally.problems else 0)


@contextlib.contextmanager
def _writing(path: str) -> Iterator[BinaryIO]:
    """Transcripts are private, and a file that is there may be the only copy of other runs."""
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
def export(runs: tuple[str, ...], path: str, everything: bool) -> None:
    """Write these runs, or all of this project's, for `atomic import` to read."""
    if runs and everything:
        raise InvalidInput("export takes either runs, or --all.")
    if path == "-" and (output.wants_json() or sys.stdout.isatty()):
        raise InvalidInput("Name a file with --output, or pipe the export without --json.")

    async def work(runtime: Runtime) -> Tally:
        host = runtime.host
        named = {listing.run_id: listing for listing in [await host.find(run) for run in runs]}
        with _writing(path) as file:
            listings = named.values() or every(host.store, None if everything else host.project)
            return export_runs(host.store, listings, file)

    _report(with_runtime(work), "Exported")


@click.command("import", params=shared_options())
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--here", is_flag=True, help="Move the runs to this project, whose path may differ from the exporter's.")
def import_(file: BinaryIO, here: bool) -> None:
    """Add the runs that `atomic export` wrote. Those that the journal has already are left as they are."""

    async def work(runtime: Runtime) -> Tally:
        host = runtime.host
        return import_runs(host.store, host.owner, file, host.project if here else None)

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
    cutoff, tally = time.time() - age, Tally()

    async def consider(runtime: Runtime, listing: Listing) -> None:
        active = listing.owner or listing.status in ("pending", "running", "waiting", "paused")
        if active or listing.created_at > cutoff or listing.project.startswith(CHAT):
            return
        state = await in_thread(read_state, runtime.host.store, listing.run_id)
        if state.last.at <= cutoff and (state.final or (failed and state.status == "failed")):
            if not dry_run and (kept := (await runtime.delete(listing.run_id)).message.partition("\n")[2]):
                output.tell(f"Run {listing.run_id[:8]}: {kept}")
            tally.done += 1

    async def work(runtime: Runtime) -> None:
        host, after = runtime.host, 0
        while page := await in_thread(host.store.scan, None if everywhere else host.project, after, PAGE):
            after = page[-1].row
            for listing in page:
                try:
                    await consider(runtime, listing)
                except WorkflowRunNotFoundError:
                    continue
                except AtomicError as error:
                    tally.problems.append(str(error))

    with_runtime(work)
    _report(tally, "Would delete" if dry_run else "Deleted")
