"""Real processes and real SIGKILL: `python -m tests.simulation.kills KILLS [JOURNAL]`."""

import itertools
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import trio

import atomic
from atomic.testing import ScriptedModel
from tests.simulation.program import Witness, check_testimony, generated, launch, model_script, play_outsider


async def live(journal, seed, report):
    options = {"deps": Witness(report), "models": [ScriptedModel(model_script)], "workflows": [generated]}
    async with atomic.open_runtime(journal=journal, **options) as runtime:
        run_id = await launch(runtime, seed)
        while (run := await runtime.wait(run_id, timeout=1)).status not in ("completed", "failed"):
            try:
                await play_outsider(runtime, run, random)
            except atomic.WorkflowRunOwnershipError:  # The database has yet to notice the last death.
                await trio.sleep(0.05)
        return run.unwrap()


def attempt(journal, seed, record, seconds):
    """Whether the process had to be killed. It is a fork, so that the kill finds it at work and not importing."""
    if not (pid := os.fork()):
        try:
            with record.open("a", buffering=1) as file:
                result = trio.run(live, journal, seed, lambda *said: file.write(json.dumps(said) + "\n"))
                file.write(json.dumps(["result", "", result]) + "\n")
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    deadline = time.monotonic() + seconds
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)
    status = os.waitstatus_to_exitcode(ended[1])
    assert status in (0, -signal.SIGKILL), f"Seed {seed} failed"
    return bool(status)


def main(wanted, journal="journal.sqlite"):
    trio.run(live, "warm.sqlite", 0, lambda *_: None)
    kills = 0
    for seed in itertools.count(1):
        expected, record = trio.run(live, ":memory:", seed, lambda *_: None), Path(f"testimony{seed}")
        patience = 0.05
        while attempt(journal, seed, record, random.uniform(0, patience)):
            kills, patience = kills + 1, patience * 1.15
        said = [json.loads(line) for line in record.read_text().splitlines()]
        check_testimony([each for each in said if each[0] != "result"])
        assert said[-1][2] == expected, f"Seed {seed} gave another result"
        if kills >= int(wanted):
            return print(f"Seeds 1 to {seed}: {kills:,} kills")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ["HOME"] = home
        os.chdir(home)
        main(*sys.argv[1:])
