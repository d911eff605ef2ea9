"""What it costs to store a workflow's source, and to check waiting runs against an edit."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import attrs
import trio

import atomic
from benchmarks.atomic.outside import command
from benchmarks.atomic.steps import chain, finish
from benchmarks.probe import JOURNAL, STEPS_IN_A_RUN, WARM_UP, Figures, Span, expect

WORKFLOW = """
from atomic import workflow

@workflow
async def release(ctx, number: int):
    target = "staging" if number % 2 else "test"
    for step in range(5):
        await ctx.tool("build", lambda: f"{step} for {target}")
    await ctx.ui.confirm("Ship?")
"""

FIRST_SOURCE = """
import time
from benchmarks.atomic.steps import chain
import atomic.control.opening
from pathlib import Path

began = time.process_time()
import atomic.edits.versions
from atomic.edits.source import read_source
read_source(chain, Path.cwd(), []).packed
print(1000 * (time.process_time() - began))
"""


async def check(size: int) -> Figures:
    """Each run waits after five tools. The edit changes what half of them capture, so both versions are replayed."""
    Path("release.py").write_text(WORKFLOW)
    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        for run_id in [await runtime.start("release.py", {"number": number}) for number in range(size)]:
            await runtime.wait(run_id)
    Path("release.py").write_text(WORKFLOW.replace("staging", "production"))
    began = time.monotonic()
    done = subprocess.run(command("check", "--json"), capture_output=True)
    seconds = time.monotonic() - began
    expect([each["replays"] for each in json.loads(done.stdout)], [each % 2 == 0 for each in range(size)], "The checks")
    return {"seconds": seconds}


async def storing(size: int) -> Figures:
    """`many` by turns for its workflow and for a copy that has no file, and what a process pays once."""
    without_file = attrs.evolve(chain, name="fileless", module={"__name__": "fileless"}, text=None)
    cpu: dict[str, list[float]] = {chain.name: [], without_file.name: []}
    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        for flow in (chain, without_file):
            expect((await finish(runtime, flow, WARM_UP)).code_hash is None, flow is without_file, "Having no source")
        for flow in [chain, without_file, without_file, chain] * 8:
            with Span() as span:
                async with trio.open_nursery() as nursery:
                    for _ in range(size):
                        nursery.start_soon(finish, runtime, flow, STEPS_IN_A_RUN)
            cpu[flow.name].append(span.cpu)
    ratios = [stored / bare for stored, bare in zip(*cpu.values(), strict=True)]
    first = [float(subprocess.check_output([sys.executable, "-c", FIRST_SOURCE])) for _ in range(min(5, size))]
    return {"many": statistics.median(ratios), "first": min(first)}
