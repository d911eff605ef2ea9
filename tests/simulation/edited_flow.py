"""The generated workflow, as a file to edit. `edits.py` copies it, and changes `EDITS` and the name of a field."""

import dataclasses
import os

from atomic import Launch, Poll, Webhook, workflow
from tests.simulation.program import Witness, answer_for, walk

EDITS = {}
"""By a kind of edit and the path of a step, a number that the edit has put there."""


@dataclasses.dataclass
class Made:
    token: str = ""
    asked: int = 0
    captured_0: int = 0


class Edited:
    """Stands between `walk` and the context. It applies the edits, and checks that each result is for what it asked."""

    def __init__(self, ctx):
        self._ctx = ctx
        self.ui = self
        self.deps = Witness(lambda *_: None) if ctx._steps.trial else ctx.deps

    def __getattr__(self, name):
        return getattr(self._ctx, name)

    async def _begin(self, path):
        """Takes the extra step that some paths have, or have lost. Returns what the path's own step now asks."""
        self.deps.paths.add(path)
        if (len(path) + EDITS.get(("extra", path), 0)) % 3 == 0:
            self.deps.report("saw", path + "+", await self._ctx.tool(f"before {path}", self._ctx.deps.work, path + "+"))
        return EDITS.get(("request", path), 0)

    def _expect(self, found, wanted):
        if found != wanted:  # An assertion here could be lost with a branch that loses its race.
            self.deps.report("mixed", found, wanted)

    async def tool(self, name, _work, path, **options):
        asked = await self._begin(path)
        captured = EDITS.get(("captured", path), 0)
        witness = self._ctx.deps

        async def work(path, asked):
            return Made(await witness.work(path), asked, captured)

        made = await self._ctx.tool(name, work, path, asked, **options)
        if not isinstance(made, Made):
            return made
        self._expect((made.asked, made.captured_0), (asked, captured))
        return made.token

    async def input(self, path):
        question = f"{path} {await self._begin(path)}"
        self._expect(await self._ctx.ui.input(question), answer_for(question))
        return answer_for(path)

    async def task(self, name, path, **options):
        prompt = f"{path} {await self._begin(path)}"
        result = await self._ctx.task(name, prompt, **options)
        self._expect(result.text.split(" ", 2)[2], prompt)
        return result

    async def workflow(self, _child, inputs):
        return await self._ctx.workflow(nested, inputs)


@workflow
async def nested(ctx, seed: int, path: str, depth: int):
    return await walk(Edited(ctx), seed, path, depth)


@workflow
async def generated(ctx, seed: int):
    edited = Edited(ctx)
    edited.deps.report("attempt", os.getpid(), None)
    return await ctx.map(lambda name: walk(edited, seed, name, 2), "ab")


def from_delivery(event):
    return Launch(event.body)


def find_work():
    """Gives the same launch each time, if the round is one whose run a poll starts."""
    return [Launch({"seed": int(seed)}) for seed in os.environ["POLLED_SEEDS"].split()]


@workflow(
    on=[Webhook("go", from_delivery, secret="SHARED_WORD"), Poll(find_work, every=0.1)],
    worktree=bool(os.environ.get("IN_WORKTREE")),
)
async def triggered(ctx, seed: int):
    """The same for `kills.py`. The first question holds the agents back until their broadcast has been sent."""
    edited = Edited(ctx)
    edited.deps.report("attempt", os.getpid(), None)
    edited.deps.folder = ctx.cwd
    await ctx.ui.input("begin")
    return await ctx.map(lambda name: walk(edited, seed, name, 2), "ab")
