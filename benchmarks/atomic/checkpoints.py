"""Checkpoints of a large repository, beside `git status`."""

import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import atomic
from atomic import Context, workflow
from atomic.workspace.writers import SharedFolder, Writer
from benchmarks.atomic.files import make_repository
from benchmarks.probe import JOURNAL, Figures, Span, expect

ROUNDS = 21


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _git_status() -> None:
    subprocess.run(["git", "status"], check=True, capture_output=True)


async def unchanged(files: int) -> Figures:
    """Alternate `git status` and a checkpoint, in a repository with twice as many ignored files as tracked ones."""
    make_repository(files)
    Path(".git/info/exclude").write_text("node_modules/\n")
    for number in range(2 * files):
        folder = Path("node_modules", str(number // 100))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.js").touch()
    time.sleep(1.1)  # Until its index is a second younger than the files, git reads them all.
    _git_status()

    folder, writer = SharedFolder(Path.cwd(), ()), Writer("benchmark", follows_others=True)
    first = _seconds(lambda: folder.checkpoint(writer))
    pairs = [(_seconds(_git_status), _seconds(lambda: folder.checkpoint(writer))) for _ in range(ROUNDS)]
    by_git, by_atomic = map(statistics.median, zip(*pairs, strict=True))
    expect(writer.latest and (len(writer.latest.files), writer.latest.ignored), (files, {"node_modules/"}), "Its files")

    @workflow
    async def edit(ctx: Context) -> float:
        await ctx.shell("first", "true")
        with Span() as span:
            for number in range(ROUNDS):
                await ctx.shell("edit", f"echo {number} >> notes.txt")
        return span.seconds / ROUNDS

    step = (await atomic.run(edit, journal=Path.home() / JOURNAL)).unwrap()
    return {"git": 1000 * by_git, "ratio": by_atomic / by_git, "first": 1000 * first, "step": 1000 * step}
