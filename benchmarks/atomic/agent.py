"""Atomic's side of `coding_agents.py`. Each task is a stage of `atomic run`, with its journal and its sandbox."""

import subprocess
import sys
import time
from pathlib import Path

from atomic.values.settings import agent_dir
from benchmarks.coding_agents import MODEL, CodingAgent, finish, fixed_bytes, launch
from benchmarks.probe import Figures

IMPORT_LIBRARIES = """
import gc, time
gc.disable()
import attrs, cattrs, click, httpcore2, httpx2, msgspec, sqlite3, trio
print(time.monotonic())
"""
"""What a first request needs, with none of Atomic. Collection is off, as it is while the command imports."""

WORKFLOWS = """
from atomic import Context, workflow


@workflow
async def one(ctx: Context) -> None:
    await ctx.task("work", "Read the pages.")


@workflow
async def siblings(ctx: Context, count: int) -> None:
    async def part(number: int) -> None:
        await ctx.task(f"part-{number}", f"Read the pages for part {number}.", worktree=True)

    await ctx.map(part, range(count), concurrency=count)
"""


class Atomic(CodingAgent):
    @property
    def folder(self) -> Path:
        return agent_dir()

    def start(self) -> subprocess.Popen[bytes]:
        return self._run("one")

    def start_siblings(self, count: int) -> list[subprocess.Popen[bytes]]:
        return [self._run("siblings", f"count={count}")]

    def _run(self, name: str, *inputs: str) -> subprocess.Popen[bytes]:
        file = Path("flows.py")
        if not file.exists():
            file.write_text(WORKFLOWS)
        return launch("atomic", "run", f"{file}:{name}", *inputs, "--model", MODEL)

    def first_request(self, size: int) -> Figures:
        """Also time a process that only imports the libraries, which is the least that Atomic could take."""
        ms = super().first_request(size)["ms"]
        began = time.monotonic()
        imported_at = float(subprocess.check_output([sys.executable, "-c", IMPORT_LIBRARIES]))
        libraries_ms = 1000 * (imported_at - began)
        return {"ms": ms, "libraries_ms": libraries_ms, "over_libraries": ms / libraries_ms}

    def other_prompt_sizes(self, _size: int) -> Figures:
        """Count the bytes of the system prompt and the tools for a stage with siblings, and for a chat."""
        with self.served(lambda _request: "Done.", files=1) as server:
            finish(*self.start_siblings(2))
            sibling = fixed_bytes(server)
            finish(launch("atomic", "-p", "Hello.", "--model", MODEL))
            return {"sibling": sibling, "chat": fixed_bytes(server)}


first_request = Atomic().first_request
turns = Atomic().turns
prompt_size = Atomic().prompt_size
bill = Atomic().bill
other_prompt_sizes = Atomic().other_prompt_sizes
