"""Attempts in separate worktrees, and a knockout. Judges favour a position, so each pair is judged in both orders."""

import functools
from pathlib import Path
from typing import Annotated, Literal

import attrs

from atomic import Bounds, CheckFailed, CommitRefused, Context, ShellFailed, workflow
from atomic.builtin.prompts.tournament import ATTEMPT, CRITERIA, JUDGE
from atomic.builtin.shared import READ_ONLY, CheckCommand, artifacts, give_up, head, write_diff


# One agent's solution, on a branch of its own.
@attrs.frozen
class Attempt:
    number: int
    branch: str
    worktree: Path
    diff: Path
    summary: str


# A judge's choice between two attempts, in the order in which it was shown them.
@attrs.frozen
class Judgement:
    reason: str
    better: Literal["first", "second"]


# The outcome of comparing two attempts, which are named by their numbers.
@attrs.frozen
class Match:
    winner: int
    loser: int
    tied: bool
    """The two orders disagreed, so the earlier attempt went on."""
    reasons: list[str]


# The workflow's result: the winner, and the matches that chose it.
@attrs.frozen
class Standings:
    winner: Attempt | None
    matches: list[Match]
    withdrawn: list[str]

    def __str__(self) -> str:
        lines = []
        for match in self.matches:
            verb = "tied with" if match.tied else "beat"
            lines.append(f"Attempt {match.winner} {verb} attempt {match.loser}.")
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
    check: CheckCommand = None,
) -> Standings:
    """Make several attempts in separate worktrees, and judge them in pairs. Nothing is merged."""
    base = await head(ctx)
    folder = await artifacts(ctx, "tournament")
    withdrawn: list[str] = []

    async def attempt(number: int) -> Attempt | None:
        tree = await ctx.worktree(f"worktree-{number}", base=base)
        diff = folder / f"attempt-{number}.diff"
        task = ATTEMPT.format(task=prompt, criteria=criteria)
        model = models[(number - 1) % len(models)] if models else None
        try:
            done = await ctx.task(f"attempt-{number}", task, cwd=tree.path, model=model or None, check=check or None)
            await ctx.git.commit(f"Attempt {number}\n\n{done.text}", cwd=tree.path)
        except (CheckFailed, CommitRefused, ShellFailed) as failure:
            withdrawn.append(f"Attempt {number} is withdrawn. {failure}")
            return None
        if await write_diff(ctx, tree.path, base, diff):
            return Attempt(number, tree.branch, tree.path, diff, done.text)
        withdrawn.append(f"Attempt {number} changed nothing.")
        return None

    async def judge(first: Attempt, second: Attempt) -> Judgement:
        name = f"judge-{first.number}-{second.number}"
        task = JUDGE.format(task=prompt, criteria=criteria)
        answer = await ctx.task(name, task, schema=Judgement, reads=[first.diff, second.diff], tools=READ_ONLY)
        return answer.value

    async def play(pair: tuple[Attempt, Attempt]) -> Match:
        earlier, later = pair
        forward, backward = await ctx.parallel(
            [functools.partial(judge, earlier, later), functools.partial(judge, later, earlier)]
        )
        tied = forward.better == backward.better
        reasons = [forward.reason, backward.reason]
        if forward.better == "second" and backward.better == "first":
            return Match(winner=later.number, loser=earlier.number, tied=tied, reasons=reasons)
        return Match(winner=earlier.number, loser=later.number, tied=tied, reasons=reasons)

    results = await ctx.map(attempt, range(1, attempts + 1), fail_fast=False)
    remaining = [each for each in results if each]
    matches: list[Match] = []
    while len(remaining) > 1:
        pairs = list(zip(remaining[::2], remaining[1::2], strict=False))  # An odd one out goes on unjudged.
        matches += await ctx.map(play, pairs)
        losers = {match.loser for match in matches}
        remaining = [each for each in remaining if each.number not in losers]
    standings = Standings(remaining[0] if remaining else None, matches, sorted(withdrawn))
    if not remaining:
        give_up(ctx, "No attempt made a change that could be judged.", standings)
    return standings
