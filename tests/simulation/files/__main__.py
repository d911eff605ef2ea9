"""More seeds than the tests play: `python -m tests.simulation.files SEEDS [FIRST]`."""

import os
import sys
import tempfile
import traceback
from collections import Counter

from tests.simulation.files.scenario import play


def main(count, first=0):
    seen = Counter()
    failed = []
    for seed in range(int(first), int(first) + int(count)):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                seen += play(seed, scratch)
            except Exception:
                traceback.print_exc()
                failed.append(seed)
    print(", ".join(f"{what}: {times:,}" for what, times in sorted(seen.items())))
    return f"These seeds failed: {failed}" if failed else None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(HOME=home, PATH=os.defpath, LANG="C.UTF-8")
        sys.exit(main(*sys.argv[1:]))
