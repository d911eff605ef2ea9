"""Eight worktrees of a large repository, beside the same made with git alone."""

import subprocess
import time
from pathlib import Path

import atomic
from atomic import Context, workflow
from benchmarks.atomic.files import make_repository
from benchmarks.probe import JOURNAL, Figures, Span, expect

COUNT = 8


async def ready(files: int) -> Figures:
    """The time from a workflow's asking for all eight until it has them, over that of `git worktree add` in a row."""
    make_repository(files)
    seconds = []

    @workflow
    async def eight(ctx: Context) -> list[int]:
        began = time.monotonic()
        trees = await ctx.map(lambda number: ctx.worktree(f"tree-{number}"), range(COUNT))
        seconds.append(time.monotonic() - began)
        return [len(list(tree.path.glob("*/*.py"))) for tree in trees]

    with Span() as by_git:
        for number in range(COUNT):
            subprocess.run(
                ["git", "worktree", "add", "-q", "-b", f"by-git-{number}", Path.home() / f"{number}"], check=True
            )
    run = await atomic.run(eight, journal=Path.home() / JOURNAL)
    expect(run.unwrap(), [files] * COUNT, "The files of each worktree")
    return {"git": 1000 * by_git.seconds, "ratio": seconds[0] / by_git.seconds}
