"""Pause, quit, cancel and answer, from a second process, on a run whose stage is streaming."""

import statistics
import subprocess
import time
from pathlib import Path

import trio

import atomic
from atomic import Runtime
from benchmarks.atomic.outside import MODEL, add_model, command
from benchmarks.atomic.streaming import Streamer
from benchmarks.probe import JOURNAL, Figures, expect

STATUS_AFTER = {"pause": "paused", "quit": "paused", "cancel": "cancelled", "answer": "running"}


async def _answered_at(owner: trio.Process) -> float:
    assert owner.stdout
    output = b""
    while not (stamp := output.partition(b"answered at")[2]).count(b"\n"):
        expect(bool(more := await owner.stdout.receive_some()), True, "The owner is still there")
        output += more
    return float(stamp.split()[0])


async def _once(runtime: Runtime, action: str, way: str, key: str) -> float:
    """Until the request has returned and its effect is seen: the stream is closed, or the next step has begun."""
    launch = command("run", Path(__file__).with_name("held.py"), "--model", MODEL, "--key", key, "--wait-for-input")
    arguments = [key, "yes"] if action == "answer" else [key]
    async with trio.open_nursery() as nursery:
        add_model(await nursery.start((model := Streamer(pieces=10_000)).listen))
        owner = await trio.lowlevel.open_process(launch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        try:
            await model.streaming.wait()
            began = time.monotonic()
            if way == "command":
                await trio.run_process(command(action, *arguments), capture_stdout=True)
            else:
                await getattr(runtime, action)(*arguments)
            returned = time.monotonic()
            if action == "answer":
                effect = await _answered_at(owner)
            else:
                await model.closed.wait()
                effect = model.closed_at
            expect((await runtime.get_run(key)).status, STATUS_AFTER[action], f"The status after {action}")
        finally:
            owner.kill()
            await owner.wait()
            assert owner.stdout
            await owner.stdout.aclose()
        nursery.cancel_scope.cancel()
    return 1000 * (max(returned, effect) - began)


async def control(repeats: int) -> Figures:
    async with atomic.open_runtime(journal=JOURNAL) as runtime:
        return {
            f"{action}.{way}": statistics.median(
                [await _once(runtime, action, way, f"{action}-{way}-{count}") for count in range(repeats)]
            )
            for action in STATUS_AFTER
            for way in ("runtime", "command")
        }
