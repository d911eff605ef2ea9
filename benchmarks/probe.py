"""What every system's workloads share: the step, the clocks and the checks.

Each peer's environment imports it, and its own import is part of `cold`, so it needs only built-in modules.
"""

import os
import sys
import time

Figures = dict[str, float]

JOURNAL = "journal.sqlite"
STEPS_IN_A_RUN = 10
WARM_UP = 10
POLL = 0.005
WAYS = {"python": "Python", "command": "Command line", "websocket": "Websocket", "mcp": "MCP", "app": "The app"}


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise AssertionError(f"The work was not done. {what}: found {found!r:.300}, and wanted {wanted!r:.300}.")


class Work:
    """The body of every step. It does nothing but leave proof that it ran."""

    def __init__(self) -> None:
        self.done: list[int] = []
        self.first_at = 0.0
        self.fatal: int | None = None

    def __call__(self, index: int) -> int:
        if index == self.fatal:
            os.kill(os.getpid(), 9)
        self.first_at = self.first_at or time.monotonic()
        self.done.append(index)
        return index

    def __reduce__(self) -> str:
        """Atomic hashes the globals that a step uses. The proof is no part of the workload, so it counts by name."""
        return "work"

    def check(self, steps: int, runs: int = 1) -> None:
        expect(sorted(self.done), sorted([*range(steps)] * runs), "Steps that ran")

    def resumed(self, recorded: int, total: int, since: float) -> Figures:
        """The figures of a run that was killed after `recorded` steps, and then took one more."""
        expect(self.done, [recorded], "Steps that ran after the kill")
        expect(total, sum(range(recorded + 1)), "The result")
        return {"rate": recorded / (self.first_at - since), "new_work_at": self.first_at}


work = Work()


class Span:
    """Times a block: `seconds` on the clock, and `cpu` in all of the process's threads."""

    def __enter__(self) -> "Span":
        work.done.clear()
        self._began = time.monotonic(), time.process_time()
        return self

    def __exit__(self, *_error: object) -> None:
        self.seconds, self.cpu = time.monotonic() - self._began[0], time.process_time() - self._began[1]

    def each(self, count: int) -> Figures:
        return {"rate": count / self.seconds, "ms": 1000 * self.seconds / count, "cpu_ms": 1000 * self.cpu / count}


def resident_kb() -> int:
    import gc
    import subprocess

    gc.collect()
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))


def journal_kb() -> Figures:
    """Call it once the store is closed."""
    import contextlib
    import sqlite3

    with contextlib.closing(sqlite3.connect(JOURNAL)) as connection:
        connection.execute("pragma wal_checkpoint(truncate)")
    return {"kb": os.path.getsize(JOURNAL) / 1024}


def pages(count: int, size: int = 2048) -> list[str]:
    """Tool results. No two are alike, and they hardly compress."""
    import base64
    import random

    return [base64.b64encode(random.Random(index).randbytes(size * 3 // 4)).decode() for index in range(count)]


def postgres_url() -> str:
    return os.environ["BENCHMARK_POSTGRES"]


def call(target: str, size: int) -> Figures:
    """Runs `system.module:function` in the current folder."""
    module, _, name = target.partition(":")
    outcome = getattr(__import__(f"benchmarks.{module}", fromlist=[name]), name)(size)
    if not isinstance(outcome, dict):
        coroutine = outcome

        async def main() -> Figures:
            figures: Figures = await coroutine
            return figures

        if module.startswith("atomic."):
            import trio

            return trio.run(main)
        import asyncio

        return asyncio.run(main())
    return outcome


if __name__ == "__main__":
    from benchmarks import probe  # The copy that the workloads import.

    print(probe.call(sys.argv[1], int(sys.argv[2])), flush=True)
