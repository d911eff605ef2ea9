"""Attempts in separate worktrees, and a knockout. Judges favour a position, so each pair is judged in both orders."""

import functools
from pathlib import Path
from typing import Annotated, Literal

import attrs

from atomic import Bounds, Context, workflow
from atomic.builtin.prompts.tournament import ATTEMPT, CRITERIA, JUDGE
from atomic.builtin.shared import READ_ONLY, artifacts, commit, give_up, head


@attrs.frozen
class Attempt:
    number: int
    branch: str
    worktree: Path
    diff: Path
    summary: str


@attrs.frozen
class Judgement:
    reason: str
    better: Literal["first", "second"]


@attrs.frozen
class Match:
    winner: int
    loser: int
    tied: bool
    """The two orders disagreed, so the earlier attempt went on."""
    reasons: list[str]


@attrs.frozen
class Standings:
    winner: Attempt | None
    matches: list[Match]
    withdrawn: list[str]

    def __str__(self) -> str:
        lines = [f"Attempt {m.winner} {'tied with' if m.tied else 'beat'} attempt {m.loser}." for m in self.matches]
        if won := self.winner:
            lines.append(f"\nAttempt {won.number} wins.\n{won.summary}\n\nTo take it: git merge {won.branch}")
        return "\n".join(self.withdrawn + lines).strip()


@workflow
async def tournament(
    ctx: Context,
    prompt: Annotated[str, "The task"],
    attempts: Annotated[int, "How many agents attempt it", Bounds(ge=2)] = 4,
    criteria: Annotated[str, "What makes one attempt better than another"] = CRITERIA,
    models: Annotated[list[str] | None, "Models that take turns to make the attempts"] = None,
) -> Standings:
    """Make several attempts in separate worktrees, and judge them in pairs. Nothing is merged."""
    base, folder = await head(ctx), await artifacts(ctx, "tournament")
    withdrawn: list[str] = []

    async def attempt(number: int) -> Attempt | None:
        tree, diff = await ctx.worktree(f"worktree-{number}", base=base), folder / f"attempt-{number}.diff"
        task, model = ATTEMPT.format(task=prompt, criteria=criteria), models and models[(number - 1) % len(models)]
        done = await ctx.task(f"attempt-{number}", task, cwd=tree.path, model=model or None)
        if await commit(ctx, tree.path, f"Attempt {number}\n\n{done.text}", base, diff):
            return Attempt(number, tree.branch, tree.path, diff, done.text)
        withdrawn.append(f"Attempt {number} changed nothing.")
        return None

    async def judge(first: Attempt, second: Attempt) -> Judgement:
        name, task = f"judge-{first.number}-{second.number}", JUDGE.format(task=prompt, criteria=criteria)
        return (await ctx.task(name, task, schema=Judgement, reads=[first.diff, second.diff], tools=READ_ONLY)).value

    async def play(pair: tuple[Attempt, Attempt]) -> Match:
        one, other = await ctx.parallel(functools.partial(judge, *order) for order in (pair, pair[::-1]))
        winner, loser = pair[::-1] if (one.better, other.better) == ("second", "first") else pair
        return Match(winner.number, loser.number, one.better == other.better, [one.reason, other.reason])

    field = [each for each in await ctx.map(attempt, range(1, attempts + 1), fail_fast=False) if each]
    matches: list[Match] = []
    while len(field) > 1:
        matches += await ctx.map(play, list(zip(field[::2], field[1::2], strict=False)))
        field = [each for each in field if all(each.number != match.loser for match in matches)]
    standings = Standings(field[0] if field else None, matches, sorted(withdrawn))
    if not field:
        give_up(ctx, "No attempt changed anything.", standings)
    return standings
