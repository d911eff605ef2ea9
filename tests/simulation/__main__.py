"""The long simulation: `python -m tests.simulation CRASH_POINTS [FIRST_SEED]`."""

import itertools
import os
import sys
import tempfile
from collections import Counter

import trio

from tests.simulation.harness import check_seed


async def main(wanted, first=0):
    faults = Counter()
    for seed in itertools.count(first):
        faults += await check_seed(seed, every_commit=seed % 10 == 0)
        if faults.total() >= wanted:
            break
    print(f"Seeds {first} to {seed}: {faults.total():,} crash points, {dict(faults)}")


with tempfile.TemporaryDirectory() as home:
    os.environ.clear()
    os.environ["HOME"] = home
    os.chdir(home)
    trio.run(main, *map(int, sys.argv[1:]))
