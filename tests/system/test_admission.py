import contextlib
import os
import subprocess

import pytest

import atomic
from atomic.system.processes import Processes
from tests.support import is_running


class Ledger:
    def __init__(self, refuses=False):
        self.groups, self.alive_at_release, self.refuses = [], [], refuses

    @contextlib.asynccontextmanager
    async def acquire(self, kind, *, delegated):
        try:
            yield self
        finally:
            self.alive_at_release.append(is_running(self.groups[-1]))

    async def bind_process(self, group):
        self.groups.append(group)
        if self.refuses:
            raise RuntimeError("The ledger is down.")


async def test_a_place_is_told_the_group_of_its_process():
    async with contextlib.aclosing(Processes(ledger := Ledger())) as processes:
        async with processes.open(["sleep", "600"]) as process:
            assert ledger.groups == [os.getpgid(process.pid)]
        assert int((await processes.run("echo $$")).stdout) == ledger.groups[1]


async def test_a_process_that_cannot_be_bound_is_gone_before_its_place_is_freed():
    async with contextlib.aclosing(Processes(ledger := Ledger(refuses=True))) as processes:
        with pytest.raises(RuntimeError, match="ledger is down"):
            await processes.run(["sleep", "600"])
    assert ledger.alive_at_release == [False]


@pytest.mark.parametrize("worktree", [False, True])
async def test_a_run_ends_though_its_host_refuses_the_git_that_tidies_up(journal, worktree):
    subprocess.run(
        "git init -q && git -c user.name=t -c user.email=t@t commit -qm t --allow-empty", shell=True, check=True
    )
    ledger = Ledger()

    @atomic.workflow(worktree=worktree)
    async def touch(ctx):
        await ctx.shell("touch", "touch made")
        ledger.refuses = True

    assert (await atomic.run(touch, journal=journal, admission=ledger)).status == "completed"
