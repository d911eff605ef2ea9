import contextlib
import os

import pytest

from atomic.system.processes import Processes
from tests.support import is_running


class Ledger:
    def __init__(self, refuses=False):
        self.groups, self.alive_at_release, self._refuses = [], [], refuses

    @contextlib.asynccontextmanager
    async def acquire(self, kind, *, delegated):
        try:
            yield self
        finally:
            self.alive_at_release.append(is_running(self.groups[-1]))

    async def bind_process(self, group):
        self.groups.append(group)
        if self._refuses:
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
