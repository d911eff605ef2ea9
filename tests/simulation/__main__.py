"""The long simulation: `python -m tests.simulation [--edits] CRASH_POINTS [FIRST_SEED]`."""

import itertools
import os
import sys
import tempfile
from collections import Counter

import trio

from tests.simulation.edits import check_seed_with_edits
from tests.simulation.harness import check_seed


async def main(wanted, first=0):
    faults = Counter()
    for seed in itertools.count(first):
        faults += await check_seed(seed, every_commit=seed % 10 == 0)
        if faults.total() >= wanted:
            break
    print(f"Seeds {first} to {seed}: {faults.total():,} crash points, {dict(faults)}")


async def with_edits(wanted, first=0):
    seen = Counter()
    for seed in itertools.count(first):
        seen += await check_seed_with_edits(seed)
        if seen["crashes"] >= wanted:
            break
    print(f"Seeds {first} to {seed}: {dict(seen)}")


with tempfile.TemporaryDirectory() as home:
    os.environ.clear()
    os.environ["HOME"] = home
    os.chdir(home)
    numbers = [int(word) for word in sys.argv[1:] if word != "--edits"]
    trio.run(with_edits if "--edits" in sys.argv else main, *numbers)
