import subprocess
import sys
from pathlib import Path

import pytest

from atomic.actors.journal_writer import RunLog
from atomic.journal import replay
from atomic.journal.events import RunChanged
from tests.simulation.edits import check_seed_with_edits
from tests.simulation.harness import check_seed


@pytest.mark.parametrize("seed", [0, 1, 6])
async def test_a_generated_workflow_comes_through_every_fault_with_the_same_result(seed):
    assert (await check_seed(seed, every_commit=seed == 1)).total()


async def test_a_generated_workflow_comes_through_edits_between_its_crashes():
    seen = await check_seed_with_edits(1)
    assert seen["moved"] and seen["stayed"]


async def test_the_simulation_catches_a_result_that_meets_other_code(monkeypatch):
    monkeypatch.setattr("atomic.edits.captured.changed_value", lambda *_: None)
    monkeypatch.setattr("tests.simulation.edits.KINDS", ["captured"])
    with pytest.raises(AssertionError, match="met code that asked for"):
        for seed in range(50):
            await check_seed_with_edits(seed)


def ignore_the_fence(monkeypatch):
    monkeypatch.setattr("atomic.journal.sql._HELD", " and (fence = ? or owner = ? or true)")
    return "displaced owner wrote"


def report_results_before_their_sync(monkeypatch):
    append = RunLog.append
    monkeypatch.setattr(
        RunLog, "append", lambda log, event, sync=True: append(log, event, sync=isinstance(event, RunChanged))
    )
    return "ran again|two different results|another order"


def replay_in_the_order_of_starts(monkeypatch):
    build = replay.Replay.__init__

    def unordered(self, state):
        build(self, state)
        self.order.sort()

    monkeypatch.setattr(replay.Replay, "__init__", unordered)
    return "another order|two different results|cannot go on"


@pytest.mark.parametrize(
    "sabotage", [ignore_the_fence, report_results_before_their_sync, replay_in_the_order_of_starts]
)
async def test_the_simulation_catches_a_broken_promise(monkeypatch, sabotage):
    with pytest.raises(Exception, match=sabotage(monkeypatch)):
        for seed in range(7, 57):  # The first of these soon shows each fault.
            await check_seed(seed, every_commit=False)


def test_real_processes_killed_at_random_moments_lose_nothing():
    command = [sys.executable, "-m", "tests.simulation.kills", "5"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
