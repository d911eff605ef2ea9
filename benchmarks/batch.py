"""The speed and memory of `atomic batch` as it grows: `python benchmarks/batch.py [ROWS...]` prints JSON."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKFLOW = """
from atomic import workflow

async def double(number):
    return number * 2

@workflow
async def row(ctx, number: int):
    return await ctx.tool("double", double, number)
"""


def command(folder: str, *words: str) -> dict[str, float]:
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "atomic", *words], cwd=folder, env={"HOME": folder}, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"atomic {words[0]} exited with status {process.returncode}.")
    return {
        "seconds": round(time.perf_counter() - began, 3),
        "cpuSeconds": round(usage.ru_utime + usage.ru_stime, 3),
        "peakMiB": round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), 1),
    }


def measure(rows: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "row.py").write_text(WORKFLOW)
        with open(f"{folder}/rows.csv", "w") as file:
            file.write("number\n")
            file.writelines(f"{number}\n" for number in range(rows))

        def status() -> float:
            return min(command(folder, "status")["seconds"] for _ in range(3))

        empty = status()
        first = command(folder, "batch", "row.py", "rows.csv")
        return {
            "rows": rows,
            "rowsPerSecond": round(rows / first["seconds"]),
            "batch": first,
            "again": command(folder, "batch", "row.py", "rows.csv"),
            "statusSeconds": {"empty": empty, "full": status()},
        }


if __name__ == "__main__":
    print(json.dumps([measure(int(rows)) for rows in sys.argv[1:] or (10_000, 100_000)], indent=2))
