"""The one command: `python -m benchmarks`."""

import compileall
import pstats
import signal
import sys

import click

from benchmarks.catalog import WORKLOADS
from benchmarks.page import publish
from benchmarks.rounds import measure
from benchmarks.systems import ATOMIC, CACHE, PEERS, ROOT
from benchmarks.tables import LAYOUTS, table
from benchmarks.trials import trial
from benchmarks.workload import Workload

NAMES = "\n\n".join(
    f"{group}: {' '.join(name for name, each in WORKLOADS.items() if each.group == group)}" for group in LAYOUTS
)


def _profile(workload: Workload, size: int) -> None:
    path = CACHE / f"{workload.name}.prof"
    click.echo(trial(workload, ATOMIC, size, profile=path))
    pstats.Stats(str(path)).strip_dirs().sort_stats("tottime").print_stats(30)


@click.command(epilog=NAMES)
@click.argument("names", nargs=-1, type=click.Choice([*LAYOUTS, *WORKLOADS]), metavar="[WORKLOAD_OR_GROUP]...")
@click.option("--peer", "peers", multiple=True, type=click.Choice([*PEERS, "none"]), help="Only this peer. Repeatable.")
@click.option("--rounds", type=click.IntRange(1), help="Instead of each workload's own number.")
@click.option("--size", type=click.IntRange(1), help="Instead of each workload's own sizes.")
@click.option("--profile", is_flag=True, help="Run Atomic's side once under cProfile, and keep the profile.")
@click.option("--save", is_flag=True, help="Rewrite the docs for the chosen workloads. A whole run always does.")
@click.option("--redraw", is_flag=True, help="Measure nothing, and rewrite the docs from the saved results.")
def main(
    names: tuple[str, ...],
    peers: tuple[str, ...],
    rounds: int | None,
    size: int | None,
    profile: bool,
    save: bool,
    redraw: bool,
) -> None:
    """Time Atomic beside its peers, and alone where no peer runs. Exits 1 if a trial did not do its work."""
    if redraw:
        return publish({})
    if save and size:
        raise click.UsageError("The docs describe each workload at its own size, so --save cannot go with --size.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that trials and servers are ended too.
    wanted = set(names or LAYOUTS.keys() - {"scripts"})
    chosen = [each for each in WORKLOADS.values() if {each.name, each.group} & wanted]
    for package in ("atomic", "actors", "ui", "benchmarks"):
        compileall.compile_dir(ROOT / package, quiet=2)
    if profile:
        for workload in chosen:
            _profile(workload, size or workload.sizes[len(workload.sizes) // 2])
        return None
    results, all_sound = {}, True
    for workload in chosen:
        sizes = (size,) if size else workload.sizes
        samples, sound = measure(workload, list(peers or PEERS), rounds or workload.rounds, sizes)
        results[workload.name] = samples
        all_sound &= sound
        if save or not (names or peers or size):
            publish({workload.name: samples})
    for text in filter(None, (table(results, group, padded=True) for group in LAYOUTS)):
        click.echo(f"\n{text}")
    sys.exit(not all_sound)


if __name__ == "__main__":
    main()
