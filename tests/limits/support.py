"""Ties a test to its rows of docs/limits.md, and makes input that no memory could hold."""

import contextlib
import resource
from pathlib import Path

import trio

from tests.support import eventually

MiB = 2**20
ROOM = 450 * MiB


def limit(row, constant):
    """`row` is the first words of a row. `constant` is its name in `atomic.values.limits`, or its figure."""

    def mark(test):
        test.rows = getattr(test, "rows", {}) | {row: constant}
        return test

    return mark


def capped():
    """For a command, whatever the size of the process that starts it."""
    resource.setrlimit(resource.RLIMIT_DATA, (ROOM, ROOM))


def huge(name):
    """Far larger than the cap, and takes no room on the disk."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with open(name, "wb") as file:
        file.truncate(8 * ROOM)
    return name


async def babble(stream, first=b"", again=b"x" * MiB):
    """Sends until the other side hangs up."""
    with contextlib.suppress(trio.BrokenResourceError):
        await stream.send_all(first)
        while True:
            await stream.send_all(again)


async def after(seconds, clock, begun, work):
    """Awaits the work. Once it has begun, the clock jumps, so `begun` must not hold before the deadline is set."""

    async def jump():
        await eventually(begun)
        clock.jump(seconds)

    clock.rate = 1
    async with trio.open_nursery() as nursery:
        nursery.start_soon(jump)
        return await work
