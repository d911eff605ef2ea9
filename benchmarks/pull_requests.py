"""1,000 runs that wait on pull requests stay within GitHub's rate limit: python -m benchmarks.pull_requests

Real runs each open a pull request on a fake GitHub, and are unloaded. A new worker then watches them for an
hour of a virtual clock. Each minute another is opened, people comment on two, and a check fails on two more: the new
one, and one that has been quiet. It prints one JSON object. Git's pushes use no API, and are left out.
"""

import argparse
import hashlib
import json
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import trio

import atomic
from atomic.control.forge_waits import ForgeWaits
from atomic.control.opening import Dependencies
from atomic.delivery.pushing import Pusher
from benchmarks.fake_github import HOURLY_LIMIT, TOKEN, FakeGitHub, serving

POLL_SECONDS = 30
"""The default of `forge.pollSeconds`."""


@atomic.workflow
async def propose(ctx) -> None:
    pull = await ctx.git.pull_request("Change")
    await ctx.tool("pushed", ctx.deps.pushed, pull.number, await pull.push())
    while True:
        event = await pull.next_event()
        await ctx.tool("heard", ctx.deps.heard, pull.number)
        if event.kind == "comment":
            await pull.comment("Done.")


async def pretend_to_push(_pusher, branch, _base, **_options):
    return hashlib.sha1(branch.encode()).hexdigest()


class World:
    """The clock, and what has happened to the pull requests."""

    def __init__(self):
        self.now = time.time() - 30 * 86400  # The journal's queue goes by the real clock, so this one stays behind it.
        self.commits = {}
        self.unheard = {}
        self.delays = {"comment": [], "freshCheck": [], "quietCheck": []}

    def pushed(self, number, commit):
        self.commits[number] = commit

    def heard(self, number):
        kind, at = self.unheard.pop(number)
        self.delays[kind].append(self.now - at)


async def settle(runtime):
    """Wait until the worker has unloaded every run."""
    while runtime.hosted_runs() or await runtime.list_runs(status="pending"):
        await trio.sleep(0.05)


async def measure(project, runs, minutes):
    world, chance = World(), random.Random(1)
    github = FakeGitHub(lambda: world.now)
    async with serving(github, project) as forge:
        options = {
            "cwd": project,
            "journal": Path.home() / "runs.sqlite",
            "workflows": [propose],
            "deps": world,
            "settings": {"forge": forge, "worker": {"unloadSeconds": 0}},
            "dependencies": Dependencies(clock=lambda: world.now, notifies=False),
        }

        async def open_pull_request(runtime):
            run_id = await runtime.start(propose)
            while (status := (await runtime.get_run(run_id)).status) != "waiting":
                assert status in ("pending", "running"), await runtime.get_run(run_id)
                await trio.sleep(0.02)
            await runtime.unload(run_id)

        async with atomic.open_runtime(**options) as runtime:
            for _ in range(runs):
                await open_pull_request(runtime)
                world.now += 60
        world.now += 3600 - world.now % 3600
        hour, requests_before = int(world.now // 3600), github.requests

        async with atomic.open_runtime(worker=True, **options) as runtime:
            waits = ForgeWaits(runtime.host, trio.Event())  # The worker's own sleeps by the real clock.
            for tick in range(minutes * 60 // POLL_SECONDS):
                first, second = chance.sample([each for each in range(1, runs + 1) if each not in world.unheard], 2)
                github.comment(first, "Why?")
                world.unheard[first] = ("comment", world.now)
                if tick % 2:
                    github.fail_job(world.commits[second])
                    world.unheard[second] = ("quietCheck", world.now)
                    await open_pull_request(runtime)
                elif tick:
                    newest = len(github.pulls)
                    github.fail_job(world.commits[newest])
                    world.unheard[newest] = ("freshCheck", world.now)
                world.now += POLL_SECONDS
                await waits.wake_runs()
                await settle(runtime)
            still_waiting = len(await runtime.list_runs(status="waiting", limit=2 * runs + minutes))

    requests = github.requests - requests_before
    assert still_waiting == len(github.pulls) and github.charged[hour] < HOURLY_LIMIT
    figures = {"runs": runs, "limit": HOURLY_LIMIT, "requests": requests, "charged": github.charged[hour]}
    for kind, delays in world.delays.items():
        figures[kind] = {"heard": len(delays), "notYet": sum(each == kind for each, _ in world.unheard.values())}
        if delays:
            figures[kind] |= {"medianSeconds": round(statistics.median(delays)), "mostSeconds": round(max(delays))}
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--minutes", type=int, default=60, choices=range(1, 61), metavar="1-60")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        (folder / "project").mkdir()
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(HOME=str(folder), PATH=path, GITHUB_TOKEN=TOKEN)
        Pusher.push = pretend_to_push
        print(json.dumps(trio.run(measure, folder / "project", arguments.runs, arguments.minutes)))
